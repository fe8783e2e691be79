//! The launcher: what its server offers, where its binaries come from, and what it leaves behind.
//!
//! Tests that need their own environment, or a process to kill, run [`subject`] in a copy of this binary.

use std::{
    env,
    fs::{self, Permissions},
    io::{self, BufRead, BufReader},
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
};

use coppice_sandbox::{Launcher, scenario};
use serde_json::json;

use crate::session::*;

/// A stand-in for a server, which says that it runs and then waits to be killed.
const IDLER: &str = "case \"$*\" in *--version*) exit;; esac\necho $$ > \"$0.pid\"\nexec /bin/sleep 600";

#[tokio::test]
#[ignore = "the other tests run it as a child process"]
async fn subject() {
    let Some(cluster) = Launcher::new().start_for_test().await.unwrap_or_else(|error| panic!("{error}")) else {
        return;
    };
    assert!(cluster.kubeconfig().unwrap().exists());
    println!("ready");
    let mut order = String::new();
    io::stdin().read_line(&mut order).unwrap();
    assert_ne!(order.trim(), "panic");
}

/// A folder for one test, which holds the subject's `PATH`, cache and temporary files.
struct Stage(PathBuf);

impl Stage {
    fn new(name: &str) -> Self {
        let root = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("launcher-{}-{name}", std::process::id()));
        for folder in ["bin", "tmp"] {
            fs::create_dir_all(root.join(folder)).unwrap();
        }
        Self(root)
    }

    fn program(&self, name: &str, script: &str) {
        let file = self.0.join("bin").join(name);
        fs::write(&file, format!("#!/bin/sh\nPATH=/usr/bin:/bin\n{script}\n")).unwrap();
        fs::set_permissions(file, Permissions::from_mode(0o755)).unwrap();
    }

    /// The subject, with this process's binaries.
    fn subject(&self) -> Command {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args(["--exact", "launcher::subject", "--ignored", "--nocapture"]).env("TMPDIR", self.0.join("tmp"));
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        command
    }

    /// The subject, with only the programs of this stage.
    fn isolated(&self) -> Command {
        let mut command = self.subject();
        command.env_remove("CI").env_remove("KUBEBUILDER_ASSETS");
        command.env("PATH", self.0.join("bin")).env("XDG_CACHE_HOME", self.0.join("cache"));
        command
    }

    fn is_swept(&self) -> bool {
        fs::read_dir(self.0.join("tmp")).unwrap().next().is_none()
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// Whether the subject passed, and all that it printed.
fn finish(subject: io::Result<Child>) -> (bool, String) {
    let output = subject.unwrap().wait_with_output().unwrap();
    (output.status.success(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

fn kill(arguments: &str) -> bool {
    Command::new("/bin/sh").args(["-c", &format!("kill {arguments}")]).output().unwrap().status.success()
}

/// A process that nobody has reaped yet still takes signals, so on Linux this also reads its state.
fn is_running(pid: &str) -> bool {
    kill(&format!("-0 {pid}")) && !fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| it.contains(") Z "))
}

#[tokio::test]
async fn nothing_outlives_a_killed_or_interrupted_parent() {
    for signal in ["KILL", "INT"] {
        let stage = Stage::new(signal);
        stage.program("etcd", IDLER);
        stage.program("kube-apiserver", IDLER);
        let mut subject = stage.isolated().spawn().unwrap();
        let pid = || fs::read_to_string(stage.0.join("bin/etcd.pid")).unwrap_or_default();
        eventually("etcd to start", async || pid().ends_with('\n')).await;
        assert!(is_running(pid().trim()) && !stage.is_swept());
        // To the whole group, as a terminal sends it. A shell's background job ignores INT, and TERM then stands in.
        assert!(kill(&format!("-s {signal} -- -{}", subject.id())));
        kill(&format!("-s TERM {}", subject.id()));
        assert!(!subject.wait().unwrap().success());
        eventually("the clean-up", async || stage.is_swept() && !is_running(pid().trim())).await;
    }
}

#[scenario(real)]
async fn a_panic_ends_a_real_server_at_once(_turn: Session) {
    let stage = Stage::new("panic");
    let mut subject = stage.subject().spawn().unwrap();
    let mut lines = BufReader::new(subject.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().ends_with("ready")));
    assert!(!stage.is_swept());
    io::Write::write_all(subject.stdin.as_mut().unwrap(), b"panic\n").unwrap();
    assert!(!subject.wait().unwrap().success());
    // The folder goes only after the last server has.
    assert!(stage.is_swept());
}

#[tokio::test]
async fn without_binaries_tests_skip_loudly_but_fail_in_ci() {
    let stage = Stage::new("bare");
    let (passed, output) = finish(stage.isolated().spawn());
    assert!(passed && output.contains("SKIPPING") && output.contains("KUBEBUILDER_ASSETS"), "{output}");
    let (passed, output) = finish(stage.isolated().env("CI", "1").spawn());
    assert!(!passed && output.contains("no real Kubernetes API server is available"), "{output}");
}

#[tokio::test]
async fn a_lost_port_is_retried_and_another_death_shows_the_log() {
    let (stage, assets) = (Stage::new("dying"), Stage::new("assets"));
    stage.program("etcd", "echo 'the one on PATH'");
    stage.program("kube-apiserver", IDLER);
    let script = r#"case "$*" in *--version*) exit;; esac
        if mkdir "$0.tried"; then echo 'bind: address already in use'; else echo 'the disk is full'; fi; exit 3"#;
    assets.program("etcd", script);
    let (passed, output) = finish(stage.isolated().env("KUBEBUILDER_ASSETS", assets.0.join("bin")).spawn());
    assert!(!passed && output.contains("etcd did not start") && output.contains("the disk is full"), "{output}");
    assert!(stage.is_swept());
}

#[tokio::test]
async fn a_broken_install_is_redone_once_for_all_who_wait() {
    let stage = Stage::new("install");
    let install = r#"echo "$*" >> "$0.calls"
        while [ "$1" != --prefix ]; do shift; done
        mkdir "$2" "$2/bin" || exit
        for name in etcd kube-apiserver; do printf '#!/bin/sh\necho from the cache' > "$2/bin/$name"; done
        chmod +x "$2"/bin/*
        if mkdir "$0.tried"; then echo 'the line went dead'; exit 1; fi"#;
    stage.program("conda", install);
    let (_, output) = finish(stage.isolated().spawn());
    assert!(output.contains("installing Kubernetes") && output.contains("the line went dead"), "{output}");
    for subject in [stage.isolated().spawn(), stage.isolated().spawn()] {
        let (_, output) = finish(subject);
        assert!(output.contains("from the cache"), "{output}");
    }
    let calls = fs::read_to_string(stage.0.join("bin/conda.calls")).unwrap();
    assert_eq!(calls.matches("--override-channels -c conda-forge").count(), 2, "{calls}");
}

#[scenario(real)]
async fn service_account_tokens_are_subject_to_rbac(api: Session) {
    let accounts = "/api/v1/namespaces/default/serviceaccounts";
    api.post(accounts, &json!({"metadata": {"name": "a"}})).await.ok();
    let issued = api.post(&format!("{accounts}/a/token"), &json!({"spec": {}})).await.ok();
    let mut config = api.cluster.config().unwrap();
    config.auth_info.token = Some(issued["status"]["token"].as_str().unwrap().into());
    let request = http::Request::get(MAPS).body(Vec::new()).unwrap();
    let refusal = kube::Client::try_from(config).unwrap().request_text(request).await.unwrap_err().to_string();
    assert!(refusal.contains(r#"User "system:serviceaccount:default:a" cannot list"#), "{refusal}");
}

#[scenario(real)]
async fn the_kubeconfig_is_enough_to_connect(api: Session) {
    let kubeconfig = kube::config::Kubeconfig::read_from(api.cluster.kubeconfig().unwrap()).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    config.proxy_url = None;
    let request = http::Request::get(MAPS).body(Vec::new()).unwrap();
    assert!(kube::Client::try_from(config).unwrap().request_text(request).await.unwrap().contains("ConfigMapList"));
}
