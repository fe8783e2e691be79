//! The sandbox, used as an embedder would use it.
#![allow(clippy::unwrap_used, reason = "a fixture that fails should fail its test")]

/// Lists the calling module's tests, by what they run on.
///
/// Those under `both` and `real` take a [`Session`], and those under `paused` and `unpaused` nothing.
macro_rules! tests {
    ($($how:ident: [$($test:ident),* $(,)?]),* $(,)?) => {
        pub(crate) fn all() -> Vec<libtest_mimic::Trial> {
            let module = module_path!().trim_start_matches("sandbox::");
            [$($($crate::$how(module, stringify!($test), $test)),*),*].into_iter().flatten().collect()
        }
    };
}

mod applies;
mod custom_kinds;
mod deletion;
mod fault_tests;
mod faults;
mod launcher;
mod memory_only;
mod reads;
mod session;
mod workloads;
mod writes;

use std::process::ExitCode;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::session::Session;

fn main() -> ExitCode {
    if std::env::args().nth(1).is_some_and(|argument| argument == launcher::SUBJECT) {
        block_on(false, launcher::subject());
        return ExitCode::SUCCESS;
    }
    let modules = [
        applies::all,
        custom_kinds::all,
        deletion::all,
        fault_tests::all,
        faults::all,
        launcher::all,
        memory_only::all,
        reads::all,
        workloads::all,
        writes::all,
    ];
    libtest_mimic::run(&Arguments::from_args(), modules.into_iter().flat_map(|all| all()).collect()).exit_code()
}

fn block_on<T>(paused: bool, future: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().enable_all().start_paused(paused).build().unwrap().block_on(future)
}

fn trial(name: String, paused: bool, test: impl AsyncFnOnce() + Send + 'static) -> Vec<Trial> {
    vec![Trial::test(name, move || {
        block_on(paused, test());
        Ok(())
    })]
}

fn paused(module: &str, name: &str, test: impl AsyncFnOnce() + Send + 'static) -> Vec<Trial> {
    trial(format!("{module}::{name}"), true, test)
}

fn unpaused(module: &str, name: &str, test: impl AsyncFnOnce() + Send + 'static) -> Vec<Trial> {
    trial(format!("{module}::{name}"), false, test)
}

fn real(module: &str, name: &str, test: impl AsyncFnOnce(Session) + Send + 'static) -> Vec<Trial> {
    let run = async || {
        let Some(session) = Session::real().await else {
            return Completion::ignored_with("there is no real API server");
        };
        test(session).await;
        Completion::Completed
    };
    vec![Trial::ignorable_test(format!("{module}::real::{name}"), || Ok(block_on(false, run())))]
}

fn both(module: &str, name: &str, test: impl AsyncFnOnce(Session) + Copy + Send + 'static) -> Vec<Trial> {
    let in_memory = trial(format!("{module}::memory::{name}"), true, async move || test(Session::memory().await).await);
    in_memory.into_iter().chain(real(module, name, test)).collect()
}
