//! Kubernetes APIs for tests.
