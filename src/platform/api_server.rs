//! Where pods reach the API server. A network policy sees the port behind the Service, which a cluster may choose.

use coppice_actors::{Reader, Watch};
use k8s_openapi::api::discovery::v1::EndpointSlice;

const ENDPOINTS: (&str, &str) = ("default", "kubernetes");

/// The ports that the API server is seen to listen on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum ApiPorts {
    Seen(Vec<i32>),
    Unknown,
}

impl ApiPorts {
    pub(crate) async fn read(cx: &Reader) -> Self {
        match cx.get::<EndpointSlice>(ENDPOINTS).await {
            Ok(slice) => {
                let ports = slice.and_then(|slice| slice.ports).into_iter().flatten().filter_map(|port| port.port);
                // While no server is up the list is empty, which says nothing about the next one.
                Some(ports.collect::<Vec<_>>()).filter(|ports| !ports.is_empty()).map_or(Self::Unknown, Self::Seen)
            }
            Err(_) => Self::Unknown,
        }
    }

    pub(crate) fn watch() -> Watch {
        Watch::all::<EndpointSlice>().within(ENDPOINTS.0).named(ENDPOINTS.1).optional()
    }
}
