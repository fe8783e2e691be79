//! A controller runtime.
