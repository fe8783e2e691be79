//! When a pool is paused and resumed under `governs: AllChanges`. It does no I/O.
//!
//! A governed pool runs only in a turn, for the target that the turn was given for, and inside a window. In every other
//! state it is paused at once, unless someone else has resumed it.

use crate::platform::hold::Hold;

/// What bears on a pool beside who holds it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Situation<'a> {
    /// It is to be kept paused between its turns.
    pub(super) is_governed: bool,
    /// One that is not governed is resumed without a turn, whatever waits.
    pub(super) is_released_at_once: bool,
    pub(super) target: &'a str,
    /// Some node is not at the target.
    pub(super) has_work: bool,
    /// The target has all that has been written for the pool, or is about to be by us.
    pub(super) is_final: bool,
    /// Its status is about its present spec.
    pub(super) is_observed: bool,
    /// No window is closed, and the rules can be read.
    pub(super) may_roll: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Move {
    /// The pool is to be in this state, which it may be in already.
    To(Hold),
    /// A change waits, and may yet grow.
    Wait,
    /// A change waits for its turn.
    Ask,
}

pub(super) fn decide(hold: &Hold, it: Situation<'_>) -> Move {
    let held = |interrupted: Option<&String>| Move::To(Hold::Ours { interrupted: interrupted.cloned() });
    match hold {
        Hold::Ours { .. } if !it.is_governed && it.is_released_at_once => Move::To(Hold::Free),
        Hold::Ours { .. } if it.has_work && it.is_final && it.is_observed => Move::Ask,
        Hold::Ours { .. } if it.has_work || !it.is_final => Move::Wait,
        _ if !it.is_governed => Move::To(Hold::Free),
        Hold::Ours { interrupted } => held(interrupted.as_ref().filter(|_| !it.is_observed)),
        Hold::Free => held(None),
        Hold::Theirs => Move::To(Hold::Theirs),
        // Waiting for the status also paces a controller that insists on resuming it.
        Hold::Resumed if it.has_work || !it.is_observed => Move::To(Hold::Resumed),
        Hold::Resumed => held(None),
        Hold::InTurn { target, .. } if !it.has_work && target == it.target => held(None),
        Hold::InTurn { target, at_any_time } if target == it.target && it.is_final && (it.may_roll || *at_any_time) => {
            Move::To(hold.clone())
        }
        Hold::InTurn { target, .. } => held(Some(target)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The letters name the fields that are true, in their order: `g`, `r`, `w`, `f`, `o` and `m`.
    fn situation(letters: &str) -> Situation<'static> {
        let [is_governed, is_released_at_once, has_work, is_final, is_observed, may_roll] =
            ['g', 'r', 'w', 'f', 'o', 'm'].map(|letter| letters.contains(letter));
        Situation { is_governed, is_released_at_once, target: "b", has_work, is_final, is_observed, may_roll }
    }

    fn held(target: &str) -> Hold {
        Hold::Ours { interrupted: Some(target.to_owned()).filter(|it| !it.is_empty()) }
    }

    fn in_turn(target: &str, at_any_time: bool) -> Hold {
        Hold::InTurn { target: target.into(), at_any_time }
    }

    #[test]
    fn each_case_gets_its_move() {
        use Move::*;
        for (case, hold, letters, expected) in [
            ("a new pool is held, even in mid-rollout", Hold::Free, "gwfom", To(held(""))),
            ("a change asks", held(""), "gwfom", Ask),
            ("once it is whole", held(""), "gwom", Wait),
            ("it waits from before it is rendered", held(""), "gom", Wait),
            ("a turn goes on", in_turn("b", false), "gwfom", To(in_turn("b", false))),
            ("and ends at rest", in_turn("b", false), "gfom", To(held(""))),
            ("a window that closes keeps the approval", in_turn("b", false), "gwfo", To(held("b"))),
            ("an emergency needs no window", in_turn("b", true), "gwfo", To(in_turn("b", true))),
            ("a new target stops it", in_turn("a", true), "gwfom", To(held("a"))),
            ("so does one that is coming", in_turn("b", false), "gwom", To(held("b"))),
            ("the approval goes when the last node is done", held("b"), "gfom", To(held(""))),
            ("a resume by hand is not fought", Hold::Resumed, "gwfo", To(Hold::Resumed)),
            ("until the pool is at rest", Hold::Resumed, "gfo", To(held(""))),
            ("a release is at once if nothing waits", held(""), "fom", To(Hold::Free)),
            ("but not before the target is known", held(""), "om", Wait),
            ("and else takes a turn", held(""), "wfom", Ask),
            ("unless there are no rules", held(""), "rw", To(Hold::Free)),
        ] {
            assert_eq!(decide(&hold, situation(letters)), expected, "{case}");
        }
    }

    #[test]
    fn a_governed_pool_is_never_resumed_without_asking() {
        for bits in 0..32 {
            let letters: String =
                "rwfom".chars().enumerate().filter(|(at, _)| bits >> at & 1 == 1).map(|it| it.1).collect();
            for hold in [Hold::Free, Hold::Theirs, held(""), held("b")] {
                let next = decide(&hold, situation(&format!("g{letters}")));
                assert!(
                    matches!(next, Move::Ask | Move::Wait | Move::To(Hold::Ours { .. } | Hold::Theirs)),
                    "{next:?}"
                );
                assert_eq!(hold == Hold::Theirs, next == Move::To(Hold::Theirs));
            }
        }
    }
}
