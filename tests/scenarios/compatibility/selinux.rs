//! The policy in our MachineConfigs compiles, with the `secilc` that `COPPICE_TEST_SECILC` names.
//!
//! The base declares only what the policy may rely on in each release. It says nothing of how a node behaves.

use std::process::{Command, Output};

use base64::{Engine, engine::general_purpose::STANDARD};
use coppice_sandbox::scenario;

use crate::{
    kinds::MACHINE_CONFIG,
    stage::{custom, machine_config},
    world::World,
};

const PROGRAM: &str = "COPPICE_TEST_SECILC";
const BASE: &str = "
(class file (create getattr open read write))
(class dir (add_name write))
(class sock_file (append getattr ioctl lock open read write))
(class unix_stream_socket (connectto))
(classorder (file dir sock_file unix_stream_socket))
(sensitivity s0)
(sensitivityorder (s0))
(type kernel_t)
(role system_r)
(roletype system_r kernel_t)
(user system_u)
(userrole system_u system_r)
(userlevel system_u (s0))
(userrange system_u ((s0) (s0)))
(sid kernel)
(sidorder (kernel))
(sidcontext kernel (system_u system_r kernel_t ((s0) (s0))))
(typeattribute domain)
(typeattribute container_domain)
(typeattribute container_net_domain)
(typeattribute svirt_sandbox_domain)
(typeattribute sandbox_net_domain)
(type container_var_run_t)
(type container_var_lib_t)
";
/// Each release at which the policy changes, and what its base has that the one before lacks.
const RELEASES: [(&str, &str); 2] = [
    (
        "4.16",
        "(type kubelet_t) (typeattribute mcs_constrained_type)
         (type proc_t) (typeattribute proc_type) (typeattributeset proc_type (proc_t))",
    ),
    ("4.18", "(type kubelet_var_lib_t)"),
];

fn compile(base: &str, policy: &[u8]) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("base.cil"), base).unwrap();
    std::fs::write(folder.path().join("rte.cil"), policy).unwrap();
    let mut secilc = Command::new(std::env::var_os(PROGRAM).unwrap());
    secilc.current_dir(&folder).args(["--mls", "true", "base.cil", "rte.cil"]).output().unwrap()
}

#[scenario(memory(needs = "COPPICE_TEST_SECILC"))]
async fn each_policy_compiles_for_its_release_and_not_for_the_one_before(mut world: World) {
    world.add_pools(&["a"]).await;
    world.set_groups([custom("a")]).await;
    let mut base = BASE.to_owned();
    for (release, additions) in RELEASES {
        world.settings.version = Some(release.parse().unwrap());
        world.start();
        world.until_reason("a", "MachineConfigPoolIsUpdating").await;
        world.stop().await;
        let url =
            world.field(MACHINE_CONFIG, &machine_config("a"), "/spec/config/storage/files/0/contents/source").await;
        let policy = STANDARD.decode(url.as_str().unwrap().split_once("base64,").unwrap().1).unwrap();

        assert!(!compile(&base, &policy).status.success(), "{release}");
        base += additions;
        let output = compile(&base, &policy);
        assert!(output.status.success(), "{release}: {}", String::from_utf8_lossy(&output.stderr));
    }
}
