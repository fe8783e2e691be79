//! The NUMAResourcesScheduler resource.
