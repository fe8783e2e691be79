//! The operator beside webhooks, other controllers, a second Coppice and a restored etcd.

mod restore;
mod rivals;
mod second_coppice;
pub(crate) mod webhooks;
