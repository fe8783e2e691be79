//! Reaching the cluster by its kubeconfigs, through proxies, and with credentials that run out.

mod credentials;
mod gateway;
mod kubeconfigs;
mod proxies;
