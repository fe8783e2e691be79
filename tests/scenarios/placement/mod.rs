//! `coppice why`, `zones` and `check` against a real API server. The end-to-end test compares them with a real node.

mod commands;
mod rights;
mod site;
