import json
import math
import re
import shutil
import subprocess
import urllib.parse
import urllib.request

import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.models.dashboard import Dashboard
from harness import ROOT, free_port, wait_for

from grafana.build_dashboard import build

GRAFANA = ROOT / "grafana"
BOARD = json.loads((GRAFANA / "dashboard.json").read_text())


def test_the_dashboard_is_what_the_sdk_builds_and_reads():
    assert json.loads(build()) == BOARD
    register_default_plugins()
    assert json.loads(JSONEncoder().encode(Dashboard.from_json(BOARD)))["panels"] == BOARD["panels"]
    assert {panel["datasource"]["uid"] for panel in BOARD["panels"] if panel["type"] != "row"} == {"${datasource}"}


def test_compose_listens_only_on_loopback():
    services = yaml.safe_load((GRAFANA / "compose.yml").read_text())["services"]
    assert "--web.listen-address=127.0.0.1:9090" in services["prometheus"]["command"]
    assert services["grafana"]["environment"]["GF_SERVER_HTTP_ADDR"] == "127.0.0.1"
    for service in services.values():
        assert "ports" not in service
        assert all((GRAFANA / mount.split(":")[0]).exists() for mount in service["volumes"] if mount[0] == ".")


def test_the_alert_rules(need):
    need("promtool")
    for command in (["check", "config", GRAFANA / "prometheus.yml"], ["test", "rules", ROOT / "tests/alerts_test.yml"]):
        result = subprocess.run(["promtool", *command], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr


def test_every_panel_gets_data_from_a_real_prometheus(launch, need, tmp_path):
    need("prometheus", "promtool")
    crawl, port = launch(None, "--demo", 300_000, "--rate", 4000, "--torrents"), free_port()
    config = (GRAFANA / "prometheus.yml").read_text().replace("9881", str(crawl.port)).replace(" 5s", " 1s")
    (tmp_path / "prometheus.yml").write_text(config)
    shutil.copy(GRAFANA / "alerts.yml", tmp_path)

    def values(query):
        query = query.replace("$__rate_interval", "20s").replace("$instance", ".*")
        try:
            with urllib.request.urlopen(
                f"http://127.0.0.1:{port}/api/v1/query?query={urllib.parse.quote(query)}"
            ) as reply:
                return [float(series["value"][1]) for series in json.load(reply)["data"]["result"]]
        except OSError:
            return []

    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(["prometheus", *flags], cwd=tmp_path, stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(lambda: any(values("changes(dhtsweep_flush_seconds_count[20s]) > 1")))
            targets = [target["expr"] for panel in BOARD["panels"] for target in panel.get("targets", ())]
            found = {query: values(query) for query in targets}
            alerts = yaml.safe_load((GRAFANA / "alerts.yml").read_text())["groups"][0]["rules"]
            names = {word for rule in alerts for word in re.findall(r"dhtsweep_\w+", rule["expr"])}
            assert all(values(name) for name in names)
        finally:
            server.kill()
    assert [query for query, numbers in found.items() if not numbers or not all(map(math.isfinite, numbers))] == []
    assert max(found[targets[0]]) > 115.7
    lint = subprocess.run(["promtool", "check", "metrics"], input=crawl.metrics_text(), capture_output=True, text=True)
    assert lint.returncode == 0, lint.stderr
    crawl.stop()
