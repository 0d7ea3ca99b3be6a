"""The scrape job, the alert rules and the dashboard, in a real Prometheus."""

import json
import os
import re
import subprocess
import urllib.parse
import urllib.request

import pytest
from support import HERE, ROOT, eventually, run
from test_pods import start_web

pytestmark = pytest.mark.on_node
ALERTS = ROOT / "config/prometheus/alerts.yaml"
ADDRESS = "127.0.0.1:19090"


def query(expression):
    url = f"http://{ADDRESS}/api/v1/query?query={urllib.parse.quote(expression)}"
    with urllib.request.urlopen(url, timeout=10) as answer:
        return [it["metric"] for it in json.load(answer)["data"]["result"]]


def test_promtool_takes_the_rules():
    assert "SUCCESS" in run("promtool", "check", "rules", ALERTS).stdout
    assert "SUCCESS" in run("promtool", "test", "rules", HERE / "alerts.yaml").stdout


def test_sidecars_are_scraped_a_mismatch_alerts_and_every_panel_has_data(meshed, stack, tmp_path):
    job = (ROOT / "config/prometheus/scrape.yaml").read_text()
    access = f"- role: pod\n        kubeconfig_file: {os.environ['KUBECONFIG']}"
    pace = "global: {scrape_interval: 1s, evaluation_interval: 1s}"
    config = tmp_path / "prometheus.yml"
    config.write_text(f"{pace}\nrule_files: [{ALERTS}]\n{job.replace('- role: pod', access)}")
    flags = f"--config.file={config}", f"--web.listen-address={ADDRESS}", "--log.level=error"
    server = stack.enter_context(subprocess.Popen([os.environ["PROMETHEUS"], *flags], cwd=tmp_path))
    stack.callback(server.kill)

    start_web(meshed)
    for text in "ruok", "GET / HTTP/1.1\r\nA : b\r\n\r\n":
        meshed.exec("client", "peer", "say", "site", 80, text)
    meshed.exec("client", "peer", "say", meshed.ips("web")[0], 9, "undeclared")
    (alert,) = eventually(
        lambda: query(f'ALERTS{{namespace="{meshed.name}", alertstate="firing"}}')
    )
    assert (alert["alertname"], alert["observed"]) == ("PortwiseMismatch", "zookeeper-4lw")

    for name in re.findall(r"portwise_\w+", ALERTS.read_text()):
        eventually(lambda name=name: query(name))
    for panel in json.loads((ROOT / "config/grafana/portwise.json").read_text())["panels"]:
        expression = panel["targets"][0]["expr"].replace("$__rate_interval", "1m")
        expression = re.sub(r"\$\w+", ".*", expression)
        eventually(lambda it=expression: query(it))
