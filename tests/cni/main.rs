//! The CNI plugin, called as a container runtime calls it, with no agent.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::{Value, json};

/// Returns whether it has succeeded, and its answer.
fn call(command: &str, config: &str) -> (bool, Option<Value>) {
    let mut plugin = Command::new(env!("CARGO_BIN_EXE_portwise-cni"))
        .env("CNI_COMMAND", command)
        .env("CNI_ARGS", "IgnoreUnknown=1;K8S_POD_UID=none")
        .env("CNI_NETNS", "/dev/null")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    plugin
        .stdin
        .take()
        .unwrap()
        .write_all(config.as_bytes())
        .unwrap();
    let done = plugin.wait_with_output().unwrap();
    let answer = (!done.stdout.is_empty()).then(|| serde_json::from_slice(&done.stdout).unwrap());
    (done.status.success(), answer)
}

#[test]
fn the_result_of_the_network_is_passed_on_for_every_pod() {
    let result = json!({"cniVersion": "1.0.0", "ips": [{"address": "10.0.0.7/24"}], "later": 1});
    for annotations in [
        Value::Null,
        json!({}),
        json!({"portwise.io/injected": "{}"}),
    ] {
        let config = json!({
            "cniVersion": "1.0.0",
            "prevResult": result,
            "runtimeConfig": {"io.kubernetes.cri.pod-annotations": annotations},
        });
        assert_eq!(
            call("ADD", &config.to_string()),
            (true, Some(result.clone()))
        );
    }
}

#[test]
fn no_other_command_can_fail_a_pod() {
    for command in ["DEL", "CHECK", "GC", "STATUS"] {
        assert_eq!(call(command, ""), (true, None), "{command}");
    }
    let (_, answer) = call("VERSION", r#"{"cniVersion": "9.0.0"}"#);
    assert!(
        answer.unwrap()["supportedVersions"]
            .as_array()
            .unwrap()
            .contains(&"9.0.0".into())
    );
}

#[test]
fn a_configuration_that_is_no_json_gets_the_error_of_the_specification() {
    let (is_success, answer) = call("ADD", "{");
    assert!(!is_success);
    assert_eq!(answer.unwrap()["code"], 6);
}
