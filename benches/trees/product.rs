//! The operator's own types, rendering and patching, compiled once more so that the baselines run the very same code
//! without its being public.

#![allow(dead_code, unreachable_pub, unused_imports, reason = "the baselines need only a part, and run no tests")]

#[path = "../../src/api/mod.rs"]
pub(crate) mod api;
#[path = "../../src/go_compat/mod.rs"]
pub(crate) mod go_compat;
#[path = "../../src/manifests/mod.rs"]
pub(crate) mod manifests;
#[path = "../../actors/src/patch.rs"]
pub(crate) mod patch;
#[path = "../../src/platform/mod.rs"]
pub(crate) mod platform;
