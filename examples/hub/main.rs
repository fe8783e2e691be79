//! A control plane with several controllers on one runtime.

fn main() {}
