//! Text exactly as Go prints it.
//!
//! These bytes end up in pod templates, directly or through a hash. One that differed from the Go operator's would
//! restart pods when this operator takes over.

pub(crate) mod duration;
pub(crate) mod hash;
pub(crate) mod yaml;
