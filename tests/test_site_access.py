import base64

import pytest
from harness import free_port, run
from searching import Site

from web.site import guard

FOREIGN = {"Host": "torrents.example"}


def basic(password):
    return {"Authorization": "Basic " + base64.b64encode(f"anyone:{password}".encode()).decode()}


def test_loopback_refuses_foreign_names(tmp_path):
    with Site(tmp_path / "data", 'site_hosts = ["Proxy.example"]') as site:
        for host in ("localhost", f"LOCALHOST:{site.port}", "[::1]:80", "127.0.0.2", "proxy.example"):
            assert site.get("/help", {"Host": host}).status == 200
        for host in ("torrents.example", "127.0.0.1.example", "localhost.example:80", "localhost:1@example", ""):
            assert {site.get(path, {"Host": host}).status for path in ("/", "/api?t=caps", "/static/site.css")} == {403}
        assert "cannot listen" in run("serve", "--data", tmp_path, "--site", f"127.0.0.1:{site.port}").stderr


def test_another_address_needs_a_password_and_a_key(tmp_path, need):
    need(namespace=True)
    (config := tmp_path / "half.toml").write_text('site_password = "pässword"')
    refused = run("serve", "--data", tmp_path, "--config", config, "--site", f"0.0.0.0:{free_port()}")
    assert (refused.returncode, "site_api_key" in refused.stderr) == (2, True)
    with Site(tmp_path / "data", f'{config.read_text()}\nsite_api_key = "key"', "0.0.0.0") as site:
        for path in ("/", "/status", "/search", "/rss", "/api/search", "/api/status"):
            assert {site.get(path, wrong).status for wrong in ({}, basic("key"), {"Authorization": "Basic é"})} == {401}
            assert site.get(path, basic("pässword") | FOREIGN).status == 200
            for_programs = 200 if path.startswith(("/api", "/rss")) else 401
            assert site.get(path, apikey="key").status == site.get(path, {"X-Api-Key": "key"}).status == for_programs
            assert site.get(path, apikey="kéy").status == 401
        assert site.get("/").headers["WWW-Authenticate"].startswith("Basic")
        assert '<error code="100"' in site.get("/api", t="caps").text
        assert "<caps>" in site.get("/api", t="caps", apikey="key").text


def test_a_public_site_limits_each_address(tmp_path, need):
    need(namespace=True)
    with Site(tmp_path / "data", "site_rate = 0.25", "0.0.0.0", ["--public"]) as site:
        proxied = FOREIGN | {"X-Forwarded-For": "192.0.2.1"}
        assert [site.get("/", proxied).status for _ in range(4)] == [200, 200, 200, 429]
        refusal = site.get("/api", proxied, t="search")
        assert ('"Request limit reached"' in refusal.text, int(refusal.headers["Retry-After"]) > 0) == (True, True)
        assert site.get("/", {"X-Forwarded-For": "192.0.2.2"}).status == site.get("/").status == 200


def test_the_rate_is_kept_for_a_whole_ipv6_network_in_bounded_memory(monkeypatch):
    monkeypatch.setattr(guard, "MAX_ADDRESSES", 2)
    access = guard.Access(None, "", "", 4)
    allowed = sum(not access.charge(f"2001:db8::{n:x}", n / 100) for n in range(6000))
    assert allowed == pytest.approx(4 * (60 + guard.BURST_SECONDS), abs=1)
    assert not any(access.charge(f"192.0.2.{n}", 60) for n in range(2))
    assert not any(access.charge("2001:db8::1", 60) for _ in range(5))
