//! What `governs: AllChanges` writes on a pool. It is all that a successor needs to know about a pause.

use kube::ResourceExt;

use crate::api::machine_config::MachineConfigPool;

/// Set in the same write as our pause. No pause without it is ever lifted.
const MARK: &str = "coppice.dev/paused";
/// On every governed pool: the target that has its turn, if any, and how far that has come.
pub(super) const TURN: &str = "coppice.dev/turn";
/// The versions of its MachineConfigs when it was last at rest, since nothing else tells which was edited in place.
pub(super) const SOURCES: &str = "coppice.dev/sources";
/// The SR-IOV operator says `Paused` here while it drains a node, and resumes the pool afterwards, whoever paused it.
const SRIOV_STATE: &str = "sriovnetwork.openshift.io/state";
/// The Machine Config Operator cannot upgrade while a pool with this label is paused.
const REQUIRED_FOR_UPGRADE: &str = "operator.machineconfiguration.openshift.io/required-for-upgrade";

/// The annotations that a cached pool keeps.
pub(super) const ANNOTATIONS: [&str; 4] = [MARK, TURN, SOURCES, SRIOV_STATE];

const NO_TURN: &str = "none";
const RESUMED: &str = "resumed by someone else";
const INTERRUPTED: &str = " interrupted";
const ANY_TIME: &str = " at any time";

/// Who has paused or resumed a pool.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Hold {
    /// It is not paused, and has nothing of ours.
    Free,
    /// We have paused it, perhaps on its way to this approved target.
    Ours { interrupted: Option<String> },
    /// Someone else has paused it, or has removed our mark to keep it so.
    Theirs,
    /// We have resumed it for this target.
    InTurn { target: String, at_any_time: bool },
    /// Someone else has resumed it.
    Resumed,
}

impl Hold {
    pub(crate) fn of(pool: &MachineConfigPool) -> Self {
        let annotation = |key| pool.annotations().get(key).map(String::as_str);
        let interrupted = annotation(TURN).and_then(|turn| turn.strip_suffix(INTERRUPTED));
        match (pool.spec.paused, is_marked(pool), annotation(TURN)) {
            (true, true, _) if annotation(SRIOV_STATE) != Some("Paused") => {
                Self::Ours { interrupted: interrupted.map(str::to_owned) }
            }
            (true, ..) => Self::Theirs,
            (false, false, None) => Self::Free,
            (false, false, Some(turn)) if interrupted.is_none() && ![NO_TURN, RESUMED].contains(&turn) => {
                let target = turn.strip_suffix(ANY_TIME);
                Self::InTurn { target: target.unwrap_or(turn).into(), at_any_time: target.is_some() }
            }
            (false, ..) => Self::Resumed,
        }
    }

    /// Puts the pool into this state. `Theirs` and `Resumed` only take note, and leave `spec.paused` alone.
    pub(crate) fn write(&self, pool: &mut MachineConfigPool) {
        let is_ours = matches!(self, Self::Ours { .. });
        match self {
            Self::Ours { .. } | Self::InTurn { .. } => pool.spec.paused = is_ours,
            Self::Free => pool.spec.paused &= !is_marked(pool),
            Self::Theirs | Self::Resumed => {}
        }
        let mark = format!(
            "Coppice keeps this pool paused until a change has its turn. To keep it paused, suspend its node group or remove \
             this annotation. To resume it by hand, which rolls out all that waits: {}",
            resume_command(&pool.name_any())
        );
        let annotations = pool.annotations_mut();
        match self {
            Self::Ours { .. } => drop(annotations.insert(MARK.into(), mark)),
            Self::Theirs => {}
            _ => drop(annotations.remove(MARK)),
        }
        let turn = match self {
            Self::Free => return annotations.retain(|key, _| ![TURN, SOURCES].contains(&key.as_str())),
            Self::Ours { interrupted: Some(target) } => format!("{target}{INTERRUPTED}"),
            Self::Ours { interrupted: None } | Self::Theirs => NO_TURN.into(),
            Self::InTurn { target, at_any_time } => format!("{target}{}", if *at_any_time { ANY_TIME } else { "" }),
            Self::Resumed => RESUMED.into(),
        };
        annotations.insert(TURN.into(), turn);
    }
}

pub(crate) fn is_ours(pool: &MachineConfigPool) -> bool {
    matches!(Hold::of(pool), Hold::Ours { .. })
}

pub(crate) fn is_marked(pool: &MachineConfigPool) -> bool {
    pool.annotations().contains_key(MARK)
}

pub(crate) fn is_required_for_upgrade(pool: &MachineConfigPool) -> bool {
    pool.labels().contains_key(REQUIRED_FOR_UPGRADE) || pool.name_any() == "master"
}

pub(crate) fn resume_command(pool: &str) -> String {
    let patch = format!(r#"{{"spec":{{"paused":false}},"metadata":{{"annotations":{{"{MARK}":null}}}}}}"#);
    format!("oc patch machineconfigpool {pool} --type=merge -p '{patch}'")
}
