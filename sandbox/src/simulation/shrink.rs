//! Cuts a failing history down.

use super::{Action, History};

/// Returns a history that still `fails`, and from which no single action can be dropped.
pub(super) fn shrink<S: Clone>(history: History<S>, fails: impl FnMut(&History<S>) -> bool) -> History<S> {
    let mut shrinker = Shrinker { best: history, fails };
    loop {
        let before = shrinker.best.actions.len();
        shrinker.drop_actions();
        shrinker.simplify();
        if shrinker.best.actions.len() == before {
            return shrinker.best;
        }
    }
}

struct Shrinker<S, F> {
    best: History<S>,
    fails: F,
}

impl<S: Clone, F: FnMut(&History<S>) -> bool> Shrinker<S, F> {
    /// Keeps an edit if the history still fails with it.
    fn attempt(&mut self, edit: impl FnOnce(&mut History<S>)) -> bool {
        let mut candidate = self.best.clone();
        edit(&mut candidate);
        let fails = (self.fails)(&candidate);
        if fails {
            self.best = candidate;
        }
        fails
    }

    /// Drops halves, then quarters, and so on. It starts at the end, since what follows the failure has no part in it.
    fn drop_actions(&mut self) {
        let mut length = self.best.actions.len().next_power_of_two();
        while length > 0 {
            let mut end = self.best.actions.len();
            while end > 0 {
                let start = end.saturating_sub(length);
                self.attempt(|history| drop(history.actions.drain(start..end)));
                end = start;
            }
            length /= 2;
        }
    }

    fn simplify(&mut self) {
        if self.best.replicas > 1 {
            self.attempt(|history| history.replicas = 1);
        }
        if self.best.latency > 0 {
            self.attempt(|history| history.latency = 0);
        }
        // Joins each wait to the one before it, since a failure often needs only their sum.
        for at in (1..self.best.actions.len()).rev() {
            let Action::Wait(second) = self.best.actions[at] else { continue };
            let mut earlier = self.best.actions[..at].iter().enumerate().rev();
            let wait = earlier.find_map(|(at, it)| if let Action::Wait(time) = it { Some((at, *time)) } else { None });
            let Some((before, first)) = wait else { break };
            self.attempt(|history| {
                history.actions[before] = Action::Wait(first.saturating_add(second));
                history.actions.remove(at);
            });
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_the_failure_needs_is_left() {
        let actions = (0..50).flat_map(|number| [Action::Step(number), Action::Wait(10)]);
        let history = History { replicas: 2, latency: 5, ..History::new(actions) };
        let fails = |history: &History<u8>| {
            let has = |wanted| history.actions.iter().any(|it| matches!(it, Action::Step(step) if *step == wanted));
            let waits = history.actions.iter().map(|it| if let Action::Wait(time) = it { *time } else { 0 });
            has(7) && has(8) && waits.sum::<u64>() >= 30 && history.latency > 0
        };
        let shrunk = shrink(history, fails);
        assert_eq!(format!("{:?}", shrunk.actions), "[Wait(30), Step(7), Step(8)]");
        assert_eq!((shrunk.replicas, shrunk.latency), (1, 5));
    }
}
