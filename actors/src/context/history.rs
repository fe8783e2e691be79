//! What became of one actor's recent writes, so that a write which does not hold is not repeated at full speed.

use std::{collections::HashMap, time::Duration};

use tokio::time::Instant;

use super::unanswered::Unanswered;
use crate::{
    Key,
    cache::{KindId, Record},
    client::{
        backoff::{FREE_RESTORATIONS, QUICK, fight_pause},
        difference::{Difference, FieldPath},
    },
    leadership::fence::Revision,
};

/// The object, or its status.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Main,
    Status,
}

pub(super) type WriteId = (KindId, Key, Part);

/// A field with the digest of a value. The empty path is the object itself, whose value is whether it exists.
pub(super) type FieldValue = (FieldPath, u64);

pub(super) fn existence(exists: bool) -> FieldValue {
    (FieldPath::default(), exists.into())
}

#[derive(Default)]
pub(super) struct WriteHistory {
    recent: HashMap<WriteId, Recent>,
    alterations: HashMap<WriteId, Alteration>,
    unanswered: Vec<(WriteId, Unanswered)>,
}

struct Recent {
    at: Instant,
    revision: Revision,
    /// As our writes left them.
    fields: HashMap<FieldPath, u64>,
    restorations: u32,
    /// The last write has been seen undone, and counted.
    undone: bool,
    /// Who is fighting over what, in words.
    contest: Option<String>,
}

/// A restoration that has to wait.
#[derive(Debug, PartialEq)]
pub(super) struct Held {
    pub(super) field: FieldPath,
    pub(super) until: Instant,
    /// `None` until the other party has been looked up for this round.
    pub(super) contest: Option<String>,
}

/// A patch that the server is known to undo.
struct Alteration {
    fingerprint: u64,
    at: Instant,
    repeats: u32,
}

impl WriteHistory {
    /// Judges a write that would change the fields in `live`. It is a restoration if someone else has changed one of
    /// them since we wrote it, and the tree has not changed.
    pub(super) fn hold(&mut self, id: &WriteId, revision: Revision, live: &[FieldValue], now: Instant) -> Option<Held> {
        let recent = self.recent.get_mut(id).filter(|recent| recent.revision == revision)?;
        let (field, _) =
            live.iter().find(|(field, value)| recent.fields.get(field).is_some_and(|left| left != value))?;
        let newly_undone = !std::mem::replace(&mut recent.undone, true);
        if newly_undone {
            recent.restorations = if now <= recent.at + QUICK { recent.restorations.saturating_add(1) } else { 1 };
        }
        let until = recent.at + fight_pause(recent.restorations.checked_sub(FREE_RESTORATIONS + 1)?);
        let contest = recent.contest.clone().filter(|_| !newly_undone);
        (now < until || contest.is_none()).then(|| Held { field: field.clone(), until, contest })
    }

    /// The present values of those fields that a write would put back to what our last one left.
    pub(super) fn restorations(&self, id: &WriteId, differences: &[Difference]) -> Vec<FieldValue> {
        let left = |path| self.recent.get(id).and_then(|recent| recent.fields.get(path));
        differences
            .iter()
            .filter(|it| left(&it.path) == Some(&it.wanted))
            .map(|it| (it.path.clone(), it.live))
            .collect()
    }

    pub(super) fn name_contest(&mut self, id: &WriteId, contest: String) {
        if let Some(recent) = self.recent.get_mut(id) {
            recent.contest = Some(contest);
        }
    }

    pub(super) fn lost_answer(&mut self, id: &WriteId, write: Unanswered) {
        self.unanswered.retain(|(other, _)| other != id);
        self.unanswered.push((id.clone(), write));
    }

    /// Counts a write whose answer was lost, if the object as it is now shows that it took effect.
    pub(super) fn observe(&mut self, id: &WriteId, live: Option<&Record>, deletions: u32) {
        let Some((_, write)) = self.unanswered.iter().find(|(other, _)| other == id) else { return };
        if let Some(left) = write.attempt.result(id.2, live, deletions) {
            self.wrote(id, write.revision, left, write.at);
        }
    }

    pub(super) fn wrote(&mut self, id: &WriteId, revision: Revision, left: Vec<FieldValue>, now: Instant) {
        self.unanswered.retain(|(other, _)| other != id);
        let earlier = self.recent.remove(id).filter(|recent| recent.undone || now <= recent.at + QUICK);
        let (mut fields, restorations, contest) = match earlier {
            Some(Recent { fields, restorations, contest, .. }) => (fields, restorations, contest),
            None => Default::default(),
        };
        // Only a fight needs the earlier fields: the other party may take them in turns.
        if restorations == 0 {
            fields.clear();
        }
        fields.extend(left);
        let contest = contest.filter(|_| restorations > FREE_RESTORATIONS);
        self.recent.insert(id.clone(), Recent { at: now, revision, fields, restorations, undone: false, contest });
    }

    /// Ends a pass. Returns a fight that is not over yet, though our write stands for now, and when it will be.
    pub(super) fn end_pass(&mut self, now: Instant) -> Option<(String, Instant)> {
        self.recent.retain(|_, recent| {
            now < recent.at + QUICK + if recent.undone { fight_pause(u32::MAX) } else { Duration::ZERO }
        });
        self.recent.shrink_to_fit();
        self.unanswered.retain(|(_, write)| now < write.at + QUICK);
        self.unanswered.shrink_to_fit();
        let fights = self.recent.values().filter_map(|recent| Some((recent.contest.clone()?, recent.at + QUICK)));
        fights.filter(|(_, over)| now < *over).min()
    }

    /// If the server is known to undo this patch, returns when to find out whether it still does.
    pub(super) fn alteration(&self, id: &WriteId, fingerprint: u64) -> Option<Instant> {
        let known = self.alterations.get(id).filter(|known| known.fingerprint == fingerprint)?;
        Some(known.at + fight_pause(known.repeats))
    }

    /// Notes a patch that the server undoes, and returns what [`alteration`](Self::alteration) will.
    pub(super) fn altered(&mut self, id: &WriteId, fingerprint: u64, now: Instant) -> Instant {
        let repeats = self.alterations.get(id).map_or(0, |known| known.repeats.saturating_add(1));
        self.alterations.insert(id.clone(), Alteration { fingerprint, at: now, repeats });
        now + fight_pause(repeats)
    }

    /// The same patch has another fingerprint, since the rest of its object has changed.
    pub(super) fn rename_alteration(&mut self, id: &WriteId, fingerprint: u64) {
        if let Some(known) = self.alterations.get_mut(id) {
            known.fingerprint = fingerprint;
        }
    }

    pub(super) fn unaltered(&mut self, id: &WriteId) {
        self.alterations.remove(id);
    }
}
