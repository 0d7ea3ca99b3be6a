//! The config file.

use std::path::Path;

use portwise::config::{self, Config};

fn parse(text: &str) -> Result<Config, String> {
    config::parse(text.as_bytes(), Path::new("etc"))
        .map_err(|problem| problem.in_file(Path::new("f")))
}

#[test]
fn the_commented_example_shows_the_defaults() {
    let example = parse(include_str!("../../config/portwise.yaml")).unwrap();
    assert_eq!(example.manifests, [Path::new("etc/example-manifests.yaml")]);
    assert_eq!(example.forwards[0], "19092=shop:kafka".parse().unwrap());
    let Config {
        manifests,
        forwards,
        protocols,
        admin,
        ..
    } = example.clone();
    assert_eq!(
        example,
        Config {
            manifests,
            forwards,
            protocols,
            admin,
            ..Config::default()
        }
    );
}

#[test]
fn empty_files_and_sections_mean_the_defaults() {
    for text in [
        "",
        "# nothing",
        "---\n",
        "limits:\nlog:\nforward:\nprotocols:\n",
        "\u{feff}Workers: '1'\r\n---\r\n",
    ] {
        assert_eq!(parse(text), Ok(Config::default()), "{text}");
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line() {
    for (text, expected) in [
        (
            "workers: 1\nworker: 2",
            "f:2: unknown key \"worker\"; the keys here are manifests, forward",
        ),
        (
            "limits:\n  history: 1\n  head: 2",
            "f:3: unknown key \"head\"; the keys here are headSize",
        ),
        (
            "\nworkers: 0",
            "f:2: workers: \"0\" is not a whole number from 1 to 256",
        ),
        ("workers: 1\nworkers: 2", "f:2: workers is given twice"),
        (
            "onMismatch: drop",
            "f:1: onMismatch: \"drop\" is not one of refuse, passthrough",
        ),
        (
            "protocols:\n  80: htpp",
            "f:2: protocols: \"htpp\" is not a known protocol",
        ),
        (
            "protocols:\n  web: http",
            "f:2: protocols: \"web\" is not a port number",
        ),
        ("protocols: [80=http]", "f:1: protocols must be a mapping"),
        (
            "forward:\n- listen: 80\n  target: nowhere",
            "f:3: target: \"nowhere\" is not IP:PORT",
        ),
        (
            "forward:\n- listen: 80",
            "f:2: a forward needs both listen and target",
        ),
        (
            "timeouts:\n  head: 30",
            "f:2: head: \"30\" is not a duration",
        ),
        (
            "limits:\n  headSize: 1TiB",
            "f:2: headSize: \"1TiB\" is not a size",
        ),
        ("log: verbose", "f:1: expected a mapping"),
        (
            "workers: 1\n---\nworkers: 2",
            "f:3: a second document begins here",
        ),
        ("\"a\\e[2J\\n\": 1", "f:1: unknown key \"a\\u{1b}[2J\\n\""),
    ] {
        let error = parse(text).unwrap_err();
        assert!(error.starts_with(expected), "{error} is not {expected}");
    }
}
