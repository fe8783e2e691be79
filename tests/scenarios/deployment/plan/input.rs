//! Folders, large inputs, and text that would act on a terminal.

use coppice_sandbox::scenario;
use serde_json::{Value, json};
use tokio::process::Command;

use super::user::{Reader, column, documents, file, object, resource, with_role};
use crate::{
    deployment::tools::{admin, run},
    kinds::{CONFIG_MAP, MACHINE_CONFIG, OPERATOR},
    stage::{custom, plain},
    world::{ROOT, World},
};

#[scenario(real)]
async fn a_folder_is_read_as_kubectl_reads_it(world: World) {
    world.add_pools(&["a", "b"]).await;
    let folder = tempfile::tempdir().unwrap();
    let config = with_role(object(MACHINE_CONFIG, "60-b", json!({"kernelArguments": ["nosmt"]})), "b");
    std::fs::create_dir(folder.path().join("inner")).unwrap();
    for (name, text) in
        [("numa.yml", file([custom("a")])), ("inner/b.json", config.to_string()), ("notes.md", "[".into())]
    {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    for (flags, pools) in [("-f", "a"), ("-R -f", "ab")] {
        let plan = Reader(admin(&world).into()).changes(&format!("{flags} {}", folder.path().display()), "").await;
        assert_eq!(column(&plan["reboots"], &["pool"]).concat(), pools);
    }
}

#[scenario(real)]
async fn text_from_a_file_or_the_cluster_stays_text(world: World) {
    const ACTIVE: &str = "\x1b[2J\u{9B}\u{202E}\nNo node would reboot.\n";
    let admin = Reader(admin(&world).into());
    world.add_pools(&["a"]).await;
    let annotated = |text: &str| {
        let mut root = resource([plain(text), custom("a")]);
        root["metadata"]["annotations"] = json!({"note": text});
        root["spec"]["nodeGroups"][0]["annotations"] = json!({text: text});
        root
    };
    world.put(OPERATOR, ROOT, annotated(ACTIVE)).await;
    let mut refused = resource([]);
    refused["spec"]["imageSpec"] = ACTIVE.into();
    let mut invalid = resource([]);
    invalid["metadata"]["labels"] = json!({ACTIVE: ACTIVE});
    let stranger = object(CONFIG_MAP, ACTIVE, json!({}));
    for (flags, objects, code) in [
        ("", json!([annotated(&format!("{ACTIVE}{ACTIVE}\x07")), stranger]), 1),
        ("-o json", json!([annotated(&ACTIVE.repeat(2)), stranger]), 1),
        ("", json!([refused]), 1),
        ("", json!([invalid]), 2),
        ("", json!([stranger]), 2),
        ("", json!([object(MACHINE_CONFIG, ACTIVE, json!({}))]), 2),
    ] {
        let planned = admin.plan(&format!("-f - {flags}"), &objects.to_string()).await;
        let text = format!("{}{}", planned.stdout, planned.stderr);
        assert_eq!(planned.code, code, "{text}");
        assert!(text.contains("[2J") && !text.contains("\nNo node would reboot"), "{text}");
        assert!(text.chars().all(|character| character == '\n' || (' '..='~').contains(&character)), "{text:?}");
    }
}

#[scenario(real)]
async fn input_past_a_limit_is_refused_within_a_gibibyte(world: World) {
    let numbers = |count| format!("[{}1]", "1,".repeat(count));
    let mut excludes = resource([]);
    excludes["spec"]["podExcludes"] = Value::from(vec![1; 2_000]);
    for (input, cause) in [
        (numbers(4_000_000), "past the limit of 300000 keys and values"),
        (format!("{}{}{}", "[".repeat(59), numbers(500_000), "]".repeat(59)), "past the limit"),
        (format!("{}{}{}", "[".repeat(59), numbers(20_000), "]".repeat(59)), "expected an object, found 1"),
        ("- 1\n".repeat(300_000), "past the limit"),
        ("[".repeat(65) + &"]".repeat(65), "deeper than the limit of 64 levels"),
        (documents([&excludes]), "1000 mistakes or more"),
    ] {
        let mut command = Command::new("/bin/sh");
        command.args(["-c", r#"ulimit -v 1048576 && exec "$0" plan -f -"#, env!("CARGO_BIN_EXE_coppice")]);
        let planned = run(command.env_clear().env("KUBECONFIG", admin(&world)), &input).await;
        assert!(planned.code == 2 && planned.stderr.contains(cause), "{planned:?}");
    }
}
