//! What became of a tree's recent writes to one object, so that one which does not hold is not repeated at full speed.

use std::{sync::Arc, time::Duration};

use fnv::FnvHashMap;
use tokio::time::Instant;

use crate::{
    Key,
    cache::{KindId, Record},
    client::{
        backoff::{FREE_RESTORATIONS, QUICK, fight_pause},
        difference::{Difference, FieldPath},
    },
    leadership::fence::Revision,
};

/// The object itself, or one of its subresources.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Part {
    Main,
    Status,
    Scale,
}

pub(super) type WriteId = (KindId, Key, Part);

/// A field with the digest of a value.
pub(super) type FieldValue = (FieldPath, u64);

/// One tree's memories. A settled object has none.
#[derive(Default)]
pub(super) struct Memories(FnvHashMap<WriteId, Memory>);

#[derive(Default)]
pub(super) struct Memory {
    last: Option<LastWrite>,
    unanswered: Option<Box<Unanswered>>,
    alteration: Option<Alteration>,
}

struct LastWrite {
    at: Instant,
    revision: Revision,
    /// As our writes left them.
    fields: FnvHashMap<FieldPath, u64>,
    restorations: u32,
    /// It has been seen undone, and counted.
    undone: bool,
    /// Who is fighting over what, in words.
    contest: Option<String>,
}

/// A write whose response was lost.
pub(super) struct Unanswered {
    pub(super) at: Instant,
    pub(super) revision: Revision,
    pub(super) before: Option<Arc<Record>>,
    /// How many deletions the tree had seen.
    pub(super) deletions: u32,
    pub(super) differences: Vec<Difference>,
}

/// A patch that the server is known to undo.
struct Alteration {
    fingerprint: u64,
    at: Instant,
    repeats: u32,
}

/// A restoration that is one too many.
pub(super) struct Fight<'a> {
    pub(super) difference: &'a Difference,
    pub(super) until: Instant,
    /// `None` until the other party has been looked up for this round.
    pub(super) contest: &'a mut Option<String>,
}

impl Memories {
    pub(super) fn with<T>(&mut self, id: &WriteId, recall: impl FnOnce(&mut Memory) -> T) -> T {
        let mut memory = if self.0.is_empty() { None } else { self.0.remove(id) }.unwrap_or_default();
        let result = recall(&mut memory);
        if !memory.is_blank() {
            self.0.insert(id.clone(), memory);
        }
        result
    }

    /// Ends a pass. Returns a fight that is not over yet, though our write stands for now, and when it will be.
    pub(super) fn end_pass(&mut self, now: Instant) -> Option<(String, Instant)> {
        self.0.retain(|_, memory| {
            let pause = |last: &LastWrite| if last.undone { fight_pause(u32::MAX) } else { Duration::ZERO };
            memory.last.take_if(|last| last.at + QUICK + pause(last) <= now);
            memory.unanswered.take_if(|write| write.at + QUICK <= now);
            !memory.is_blank()
        });
        self.0.shrink_to_fit();
        let writes = self.0.values().filter_map(|memory| memory.last.as_ref());
        writes.filter_map(|last| Some((last.contest.clone()?, last.at + QUICK))).filter(|(_, over)| now < *over).min()
    }
}

impl Memory {
    fn is_blank(&self) -> bool {
        self.last.is_none() && self.unanswered.is_none() && self.alteration.is_none()
    }

    pub(super) fn wrote(&mut self, revision: Revision, left: impl IntoIterator<Item = FieldValue>, now: Instant) {
        let earlier = self.last.take().filter(|last| last.undone || now <= last.at + QUICK);
        // The other party may take the fields in turns, or undo one after we have written another.
        let (mut fields, restorations, contest) =
            earlier.map(|last| (last.fields, last.restorations, last.contest)).unwrap_or_default();
        fields.extend(left);
        let contest = contest.filter(|_| restorations > FREE_RESTORATIONS);
        self.last = Some(LastWrite { at: now, revision, fields, restorations, undone: false, contest });
        self.unanswered = None;
    }

    pub(super) fn lost_response(&mut self, write: Unanswered) {
        self.unanswered = Some(Box::new(write));
    }

    /// Counts a write whose response was lost, if the object has moved on since as it would have by that write.
    pub(super) fn observe(&mut self, part: Part, live: Option<&Record>, deletions: u32) {
        let has_landed = |write: &mut Box<Unanswered>| match &write.before {
            None => write.deletions != deletions,
            Some(before) if write.differences.iter().any(Difference::is_existence) => {
                live.is_none_or(|live| live.uid != before.uid)
            }
            Some(before) => live.filter(|live| live.version > before.version).is_some_and(|live| {
                // The object's own controller writes its status whether or not our write arrives.
                part == Part::Status || !live.same_intent(before) || live.status() == before.status()
            }),
        };
        if let Some(write) = self.unanswered.take_if(has_landed) {
            self.wrote(write.revision, write.differences.into_iter().map(|it| (it.path, it.wanted)), write.at);
        }
    }

    /// Counts a write as a restoration if someone else has changed one of its fields since we wrote it. It does not wait
    /// if the tree has changed. Those who share a `guarded` field expect it to change, so there only putting a value back counts.
    pub(super) fn fight<'a>(
        &'a mut self,
        differences: &'a [Difference],
        guarded: bool,
        revision: Revision,
        now: Instant,
    ) -> Option<Fight<'a>> {
        let last = self.last.as_mut()?;
        let difference = differences.iter().find(|it| {
            last.fields.get(&it.path).is_some_and(|left| *left != it.live && (!guarded || *left == it.wanted))
        })?;
        if !std::mem::replace(&mut last.undone, true) {
            last.restorations = if now <= last.at + QUICK { last.restorations.saturating_add(1) } else { 1 };
            last.contest = None;
        }
        let repeats = last.restorations.checked_sub(FREE_RESTORATIONS + 1).filter(|_| last.revision == revision)?;
        let until = last.at + fight_pause(repeats);
        Some(Fight { difference, until, contest: &mut last.contest })
    }

    /// If the server is known to undo this patch, returns when to find out whether it still does.
    pub(super) fn alteration(&self, fingerprint: u64) -> Option<Instant> {
        let known = self.alteration.as_ref().filter(|known| known.fingerprint == fingerprint)?;
        Some(known.at + fight_pause(known.repeats))
    }

    pub(super) fn altered(&mut self, fingerprint: u64, now: Instant) {
        let repeats = self.alteration.as_ref().map_or(0, |known| known.repeats.saturating_add(1));
        self.alteration = Some(Alteration { fingerprint, at: now, repeats });
    }

    /// The same patch has another fingerprint, since the rest of its object has changed.
    pub(super) fn rename_alteration(&mut self, fingerprint: u64) {
        self.alteration.iter_mut().for_each(|known| known.fingerprint = fingerprint);
    }

    pub(super) fn unaltered(&mut self) {
        self.alteration = None;
    }
}
