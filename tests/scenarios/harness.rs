//! The cluster that a scenario starts with. Real servers are started on demand and used again after a reset.

use std::{error::Error, path::Path, sync::LazyLock};

use coppice_operator::{Platform, simulated};
use coppice_sandbox::{Cluster, Fixture, Launcher, Scenario};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;

use crate::world::{NAMESPACE, World};

/// A scenario that is not `bare` must leave the CRDs as they are.
impl Fixture for World {
    async fn set_up(scenario: &Scenario) -> Result<Self, Box<dyn Error + Send + Sync>> {
        Ok(Self::new(scenario.exclusive("openshift", Launcher::new(), prepare).await?))
    }
}

/// Gives a new cluster the CRDs and the namespace that scenarios start with.
async fn prepare(cluster: &Cluster) -> Result<(), Box<dyn Error + Send + Sync>> {
    static CRDS: LazyLock<Vec<CustomResourceDefinition>> = LazyLock::new(|| crds(Platform::OpenShift));
    cluster.install_crds(CRDS.clone()).await?;
    Ok(cluster.create_namespace(NAMESPACE).await?)
}

/// The operator's CRDs and the platform's, each replaced by its namesake in `COPPICE_TEST_CRDS` if that is set.
pub(crate) fn crds(platform: Platform) -> Vec<CustomResourceDefinition> {
    let ours = coppice_operator::crds().into_iter().map(lenient);
    let all = ours.chain(simulated::platform_crds(platform));
    let Some(folder) = std::env::var_os("COPPICE_TEST_CRDS") else { return all.collect() };
    let replace = |crd: CustomResourceDefinition| {
        let path = Path::new(&folder).join(format!("{}.yaml", crd.spec.names.plural));
        if crd.spec.names.kind == "ContainerRuntimeConfig" && !path.exists() {
            return crd;
        }
        let text = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        serde_json::from_value(serde_saphyr::from_str(&text).unwrap()).unwrap()
    };
    all.map(replace).collect()
}

/// Lets malformed durations through, as the Go operator's CRDs do, so that the operator's own checks are reached.
fn lenient(crd: CustomResourceDefinition) -> CustomResourceDefinition {
    fn strip(schema: &mut serde_json::Value) {
        if schema["pattern"].as_str().is_some_and(|pattern| pattern.contains("ns|us")) {
            schema.as_object_mut().unwrap().remove("pattern");
        }
        match schema {
            serde_json::Value::Object(fields) => fields.values_mut().for_each(strip),
            serde_json::Value::Array(items) => items.iter_mut().for_each(strip),
            _ => {}
        }
    }
    let mut crd = serde_json::to_value(crd).unwrap();
    strip(&mut crd);
    serde_json::from_value(crd).unwrap()
}
