//! The chart, the bundles and the install files, against the kustomize bases that they are made of.
//!
//! `COPPICE_TEST_HELM` names `helm`. The release command also needs `buildah` and a `python3` with PyYAML on `PATH`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
};

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::process::Command;

use super::tools::{Finished, HELM, deploy, helm, kubeconfig_of, kubectl, overlay, run, until_established};
use crate::{
    deployment::process::Process,
    kinds::{self, CLUSTER_ROLE, CLUSTER_ROLE_BINDING, DEPLOYMENT, SERVICE_ACCOUNT},
    stage::{exporter, plain},
    world::{NAMESPACE, ROOT, World},
};

/// The path of `operators.coreos.com_clusterserviceversions.yaml`, from operator-framework/api.
const OLM_CRD: &str = "COPPICE_TEST_OLM_CRD";
const IMAGE: &str = "registry.example.com:5000/team/coppice:1.2";
const GO_NAME: &str = "numaresources-controller-manager";

/// By kind and name.
type Objects = BTreeMap<String, Value>;

fn parse(text: &str) -> Objects {
    let documents = text.split("\n---\n").map(|document| serde_saphyr::from_str::<Value>(document).unwrap());
    let named = |mut object: Value| {
        // Kustomize gives it a namespace, which the API server ignores.
        if object["kind"] == "FlowSchema" {
            object["metadata"].as_object_mut().unwrap().remove("namespace");
        }
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|text| text.as_str().unwrap());
        (format!("{kind} {name}"), object)
    };
    documents.map(named).collect()
}

#[track_caller]
fn assert_same(found: &Objects, wanted: &Objects, case: &str) {
    assert_eq!(Vec::from_iter(found.keys()), Vec::from_iter(wanted.keys()), "{case}");
    for (name, object) in found {
        assert_eq!(object, &wanted[name], "{case}: {name}");
    }
}

/// What a chart renders, less the mark that only Helm needs.
async fn render(world: &World, arguments: &str) -> Objects {
    let mut objects = parse(&helm(world, &format!("template coppice {arguments}")).await.ok());
    for crd in objects.values_mut().filter(|object| object["kind"] == "CustomResourceDefinition") {
        let annotations = crd["metadata"]["annotations"].as_object_mut().unwrap();
        assert_eq!(annotations.remove("helm.sh/resource-policy"), Some("keep".into()));
        if annotations.is_empty() {
            crd["metadata"].as_object_mut().unwrap().remove("annotations");
        }
    }
    objects
}

/// What an overlay gives, less the namespace, which a chart does not own.
async fn kustomize(world: &World, base: &str, components: &[&str], namespace: &str) -> Objects {
    let components: Vec<_> = components.iter().map(|name| format!("deploy/components/{name}")).collect();
    let labels = json!([{"pairs": {"app.kubernetes.io/name": "coppice"}}]);
    let resources = ["deploy/crds".into(), format!("deploy/{base}")];
    let folder =
        overlay(json!({"namespace": namespace, "resources": resources, "components": components, "labels": labels}));
    let mut objects = parse(&kubectl(world, &format!("kustomize {}", folder.path().display()), "").await.ok());
    objects.remove(&format!("Namespace {namespace}")).unwrap();
    objects
}

#[scenario(real(needs = "COPPICE_TEST_HELM"))]
async fn the_chart_gives_what_the_bases_and_components_give(world: World) {
    helm(&world, "lint --strict chart").await.ok();
    let all = ["no-scheduler", "monitoring", "pause-pools", "go-operator-names"];
    let values = "scheduler.enabled=false,monitoring.enabled=true,pausePools=true,goOperatorNames=true";
    for (base, components, values) in [
        ("kubernetes", &[][..], "platform=kubernetes"),
        ("openshift", &[], "platform=openshift"),
        ("hypershift", &["go-operator-names"], "platform=hypershift,goOperatorNames=true"),
        ("openshift", &all, &format!("platform=openshift,{values}")),
        (
            "examples/eks",
            &[],
            "scheduler.enabled=false,image.repository=registry.example.com/coppice,\
             poolLabel=eks.amazonaws.com/nodegroup,kubeletConfigFile=/etc/kubernetes/kubelet/config.json",
        ),
    ] {
        let rendered = render(&world, &format!("chart -n other --set {values}")).await;
        assert_same(&rendered, &kustomize(&world, base, components, "other").await, values);
    }
    for (arguments, complaint) in [
        ("--set platform=openshfit", "'kubernetes', 'openshift', 'hypershift'"),
        ("--set scheduler.enable=false", "'enable' not allowed"),
        ("--set image.repository=example.com/coppice:1", "/image/repository"),
        ("--set deletionGuard=true", "/deletionGuard"),
        ("--set enabled=false", "condition: coppice.enabled"),
        ("--set imagePullSecrets[0].name=a\\,b", "/imagePullSecrets/0"),
        ("--api-versions config.openshift.io/v1/ClusterVersion", "this cluster is OpenShift"),
    ] {
        let refusal = helm(&world, &format!("template coppice chart {arguments}")).await;
        assert!(refusal.code == 1 && refusal.stderr.contains(complaint), "{refusal:?}");
    }
}

#[scenario(real(needs = "COPPICE_TEST_HELM"))]
async fn the_chart_is_a_dependency_of_another(world: World) {
    let parent = tempfile::tempdir().unwrap();
    let repository = format!("file://{}", deploy().join("chart").display());
    let dependency =
        json!({"name": "coppice", "version": "*", "repository": repository, "condition": "coppice.enabled"});
    let chart = json!({"apiVersion": "v2", "name": "site", "version": "9.0.0", "dependencies": [dependency]});
    let values = json!({
        "global": {"imagePullSecrets": ["shared", {"name": "own"}], "anything": 1},
        "coppice": {
            "enabled": true,
            "imagePullSecrets": [{"name": "own"}],
            "monitoring": {"enabled": true, "labels": {"release": "prometheus"}},
        },
    });
    for (name, content) in [("Chart.yaml", chart), ("values.yaml", values)] {
        std::fs::write(parent.path().join(name), content.to_string()).unwrap();
    }
    let parent = parent.path().display();
    helm(&world, &format!("dependency update {parent}")).await.ok();
    assert_eq!(helm(&world, &format!("template {parent} --set coppice.enabled=false")).await.ok().trim(), "");

    let objects = render(&world, &parent.to_string()).await;
    let pod = &objects["Deployment coppice"]["spec"]["template"]["spec"];
    assert_eq!(pod["imagePullSecrets"], json!([{"name": "own"}, {"name": "shared"}]));
    assert_eq!(pod["containers"][0]["args"], json!(["--log-format=text", "--image-pull-secrets=own,shared"]));
    assert_eq!(pod["containers"][0]["image"], concat!("localhost/coppice:", env!("CARGO_PKG_VERSION")));
    let labelled = objects.iter().filter(|(_, object)| object["metadata"]["labels"]["release"] == "prometheus");
    assert_eq!(Vec::from_iter(labelled.map(|(name, _)| name)), ["PrometheusRule coppice", "ServiceMonitor coppice"]);
}

#[scenario(real(bare, needs = "COPPICE_TEST_HELM"))]
async fn the_chart_installs_upgrades_and_keeps_the_crds_when_uninstalled(world: World) {
    let install = format!("upgrade --install coppice chart -n {NAMESPACE} --create-namespace");
    helm(&world, &install).await.ok();
    assert_eq!(world.field(DEPLOYMENT, "coppice", "/spec/replicas").await, 2);
    until_established(&world).await;
    world.set_groups([plain("a")]).await;

    let values = "platform=openshift,goOperatorNames=true,resources.limits.memory=1Gi,exporter.allowImageSpec=true";
    helm(&world, &format!("{install} --set {values}")).await.ok();
    assert!(!world.exists(DEPLOYMENT, "coppice").await && !world.exists(SERVICE_ACCOUNT, "coppice").await);
    assert_eq!(world.field(CLUSTER_ROLE_BINDING, "coppice-machines", "/subjects/0/name").await, GO_NAME);
    // As upstream's tests look it up.
    let find = format!("get deployments -n {NAMESPACE} -l app=numaresources-operator,control-plane=controller-manager");
    assert!(kubectl(&world, &find, "").await.ok().contains(GO_NAME));
    let pod = world.field(DEPLOYMENT, GO_NAME, "/spec/template/spec").await;
    let container = &pod["containers"][0];
    assert_eq!(
        (&container["name"], &container["resources"]),
        (&json!("manager"), &json!({"limits": {"memory": "1Gi"}}))
    );
    assert_eq!(container["env"][2], json!({"name": "EXPORTER_IMAGE_RESTRICTION", "value": "false"}));
    let kubeconfig = kubeconfig_of(&world, pod["serviceAccountName"].as_str().unwrap()).await;
    let operator = Process::start("operator", &kubeconfig, "--metrics-secure=false");
    world.until(async || world.exists(kinds::DAEMON_SET, &exporter("a")).await, true).await;
    drop(operator);

    helm(&world, &format!("uninstall coppice -n {NAMESPACE}")).await.ok();
    assert!(!world.exists(DEPLOYMENT, GO_NAME).await && !world.exists(CLUSTER_ROLE, "coppice").await);
    assert!(world.exists(kinds::OPERATOR, ROOT).await);
    // The CRDs that were kept are no obstacle.
    helm(&world, &install).await.ok();
}

async fn release(world: &World, output: &Path, arguments: &[&str]) -> Finished {
    let tools = [PathBuf::from(std::env::var_os(HELM).unwrap()), world.cluster.kubectl().unwrap().into()];
    let path = std::env::var_os("PATH").unwrap();
    let path = std::env::split_paths(&path).chain(tools.map(|tool| tool.parent().unwrap().into()));
    let mut command = Command::new("python3");
    command.env("PATH", std::env::join_paths(path).unwrap()).current_dir(env!("CARGO_MANIFEST_DIR"));
    run(command.args(["-B", "-m", "deploy.release", "--output"]).arg(output).args(arguments), "").await
}

pub(super) async fn packages(world: &World) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    release(world, folder.path(), &["--no-image", "--image", IMAGE]).await.ok();
    folder
}

fn bundle(release: &TempDir, platform: &str) -> Objects {
    let file = std::fs::File::open(release.path().join(format!("bundle-{platform}.tar.gz"))).unwrap();
    let folder = tempfile::tempdir().unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(file)).unpack(&folder).unwrap();
    let manifests = std::fs::read_dir(folder.path().join("manifests")).unwrap();
    manifests.flat_map(|entry| parse(&std::fs::read_to_string(entry.unwrap().path()).unwrap())).collect()
}

#[scenario(real(needs = "COPPICE_TEST_HELM"))]
async fn a_releases_packages_agree_with_the_bases(world: World) {
    let dist = packages(&world).await;
    run(Command::new("sha256sum").args(["--check", "SHA256SUMS"]).current_dir(&dist), "").await.ok();
    let chart = dist.path().join(concat!("coppice-", env!("CARGO_PKG_VERSION"), ".tgz"));
    for platform in ["kubernetes", "openshift", "hypershift"] {
        let mut base = kustomize(&world, platform, &[], NAMESPACE).await;
        let container = &mut base.get_mut("Deployment coppice").unwrap()["spec"]["template"]["spec"]["containers"][0];
        assert_eq!(container["image"], concat!("localhost/coppice:", env!("CARGO_PKG_VERSION")));
        container["image"] = IMAGE.into();

        let read = |name: &str| parse(&std::fs::read_to_string(dist.path().join(name)).unwrap());
        let mut file = read(&format!("install-{platform}.yaml"));
        file.extend(read("crds.yaml"));
        file.remove(&format!("Namespace {NAMESPACE}")).unwrap();
        assert_same(&file, &base, platform);
        let arguments = format!("{} -n {NAMESPACE} --set platform={platform}", chart.display());
        assert_same(&render(&world, &arguments).await, &base, platform);
        if platform != "kubernetes" {
            the_bundle_has_what_the_base_has(bundle(&dist, platform), base, platform);
        }
    }

    let exporter = "registry.example.com/exporter:4.20";
    release(&world, dist.path(), &["--no-image", "--bundle-exporter", exporter]).await.ok();
    let spec =
        bundle(&dist, "openshift").into_values().find(|it| it["kind"] == "ClusterServiceVersion").unwrap()["spec"]
            .take();
    assert_eq!(spec["relatedImages"][0], json!({"name": "exporter", "image": exporter}));
    assert!(spec["install"].to_string().contains(&format!("--image-exporter={exporter}")));

    let dynamic = release(&world, dist.path(), &["--binary", env!("CARGO_BIN_EXE_coppice")]).await;
    assert!(dynamic.code == 1 && dynamic.stderr.contains("linked dynamically"), "{dynamic:?}");
    assert_eq!(release(&world, dist.path(), &["--image", "coppice"]).await.code, 2);
}

/// Unpacks an OCI archive of one layer, and returns its digest, its configuration and its files.
fn unpack_image(archive: &Path) -> (String, Value, TempDir) {
    let [layout, files] = [(); 2].map(|()| tempfile::tempdir().unwrap());
    tar::Archive::new(std::fs::File::open(archive).unwrap()).unpack(&layout).unwrap();
    let blob = |entry: &Value| layout.path().join("blobs").join(entry["digest"].as_str().unwrap().replace(':', "/"));
    let read = |path: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(path).unwrap()).unwrap();
    let entry = read(layout.path().join("index.json"))["manifests"][0].take();
    let manifest = read(blob(&entry));
    let layer = std::fs::File::open(blob(&manifest["layers"][0])).unwrap();
    tar::Archive::new(flate2::read::GzDecoder::new(layer)).unpack(&files).unwrap();
    (entry["digest"].as_str().unwrap().into(), read(blob(&manifest["config"]))["config"].take(), files)
}

/// A small static program stands in for ours, which would take a second build of every dependency.
#[scenario(real(needs = "COPPICE_TEST_HELM"))]
async fn a_releases_image_holds_its_program_and_the_bundles_name_its_digest(world: World) {
    let [build, dist, again] = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let program = build.path().join("program");
    let mut rustc = Command::new("rustc");
    rustc.args(["-", "-Ctarget-feature=+crt-static", "-Cstrip=symbols", "-o"]).arg(&program);
    run(&mut rustc, r#"fn main() { print!("it runs") }"#).await.ok();
    for output in [&dist, &again] {
        release(&world, output.path(), &["--image", IMAGE, "--binary", program.to_str().unwrap()]).await.ok();
    }

    let (digest, config, files) = unpack_image(&dist.path().join("image.tar"));
    assert_eq!((&config["User"], &config["Entrypoint"]), (&json!("65532:65532"), &json!(["/coppice"])));
    assert_eq!(run(&mut Command::new(files.path().join("coppice")), "").await.ok(), "it runs");
    assert!(files.path().join("licenses/LICENSE").is_file());
    assert_eq!(unpack_image(&again.path().join("image.tar")).0, digest);

    let (_, config, files) = unpack_image(&dist.path().join("bundle-openshift-image.tar"));
    let read = |name: &str| std::fs::read_to_string(files.path().join(name)).unwrap();
    let annotations: Value = serde_saphyr::from_str(&read("metadata/annotations.yaml")).unwrap();
    assert_eq!(config["Labels"], annotations["annotations"]);
    assert!(read("manifests/coppice.clusterserviceversion.yaml").contains(&format!("/team/coppice@{digest}")));
}

fn the_bundle_has_what_the_base_has(mut bundle: Objects, mut base: Objects, platform: &str) {
    let name = bundle.keys().find(|name| name.starts_with("ClusterServiceVersion ")).unwrap().clone();
    let version = bundle.remove(&name).unwrap();
    assert_eq!(version["metadata"]["annotations"]["console.openshift.io/disable-operand-delete"], "true");
    let spec = &version["spec"];
    // OLM would otherwise delete the resources with the ClusterServiceVersion.
    assert!(spec["cleanup"].is_null());
    let install = &spec["install"]["spec"];
    assert_eq!(install["deployments"][0]["spec"], base["Deployment coppice"]["spec"]);
    let sorted = |rules: Vec<&Value>| std::collections::BTreeSet::from_iter(rules.into_iter().map(Value::to_string));
    for (kind, field) in [("Role", "permissions"), ("ClusterRole", "clusterPermissions")] {
        let roles = base.values().filter(|object| object["kind"] == kind);
        let rules = sorted(roles.flat_map(|role| role["rules"].as_array().unwrap()).collect());
        assert_eq!(sorted(install[field][0]["rules"].as_array().unwrap().iter().collect()), rules);
    }
    let whole = ["CustomResourceDefinition", "PodDisruptionBudget", "Service"];
    base.retain(|_, object| whole.iter().any(|kind| object["kind"] == *kind));
    base.values_mut().for_each(|object| drop(object["metadata"].as_object_mut().unwrap().remove("namespace")));
    assert_same(&bundle, &base, platform);

    let related = &spec["relatedImages"];
    assert_eq!((&related[0], &related[1]["name"]), (&json!({"name": "operator", "image": IMAGE}), &json!("scheduler")));
}

#[scenario(real(bare, needs = "COPPICE_TEST_OLM_CRD"))]
async fn the_bundles_meet_olms_schema(world: World) {
    kubectl(&world, &format!("create -f {}", std::env::var(OLM_CRD).unwrap()), "").await.ok();
    until_established(&world).await;
    let dist = packages(&world).await;
    let check = "create --dry-run=server --validate=strict -f -";
    for platform in ["openshift", "hypershift"] {
        for mut object in bundle(&dist, platform).into_values() {
            kubectl(&world, check, &object.to_string()).await.ok();
            object["spec"]["misspelt"] = true.into();
            assert!(kubectl(&world, check, &object.to_string()).await.stderr.contains("misspelt"));
        }
    }
}
