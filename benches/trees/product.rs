//! The operator's own types, rendering and patching, compiled once more so that the baselines run the very same code
//! without its being public.

#![allow(dead_code, unreachable_pub, unused_imports, reason = "the baselines need only a part, and run no tests")]

#[path = "../../src/api/mod.rs"]
pub(crate) mod api;
#[path = "../../src/go/mod.rs"]
pub(crate) mod go;
#[path = "../../actors/src/patch.rs"]
pub(crate) mod patch;
#[path = "../../src/render/mod.rs"]
pub(crate) mod render;
#[path = "../../src/selector.rs"]
pub(crate) mod selector;
#[path = "../../src/settings.rs"]
pub(crate) mod settings;
#[path = "../../src/tls.rs"]
pub(crate) mod tls;
