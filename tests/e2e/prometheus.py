"""A real Prometheus with the project's scrape job and rules."""

import json
import os
import subprocess
import urllib.parse
import urllib.request

from support import ROOT

ALERTS = ROOT / "config/prometheus/alerts.yaml"
ADDRESS = "127.0.0.1:19090"


def start(stack, folder, job=None):
    job = job or (ROOT / "config/prometheus/scrape.yaml").read_text()
    access = f"- {{role: pod, kubeconfig_file: {os.environ['KUBECONFIG']}}}"
    pace = "global: {scrape_interval: 1s, evaluation_interval: 1s}"
    config = folder / "prometheus.yml"
    config.write_text(f"{pace}\nrule_files: [{ALERTS}]\n{job.replace('- role: pod', access)}")
    flags = f"--config.file={config}", f"--web.listen-address={ADDRESS}", "--log.level=error"
    server = stack.enter_context(subprocess.Popen([os.environ["PROMETHEUS"], *flags], cwd=folder))
    stack.callback(server.kill)


def results(expression):
    url = f"http://{ADDRESS}/api/v1/query?query={urllib.parse.quote(expression)}"
    with urllib.request.urlopen(url, timeout=10) as answer:
        return json.load(answer)["data"]["result"]


def query(expression):
    return [it["metric"] for it in results(expression)]


def value(expression):
    found = results(expression)
    assert len(found) == 1, expression
    return float(found[0]["value"][1])
