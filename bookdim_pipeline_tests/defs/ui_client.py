"""A GraphQL client for a Dagster webserver that a test has started on loopback."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager
from urllib.request import Request, urlopen

import pytest

from bookdim_pipeline.defs.partitions import build_refresh_tags
from bookdim_pipeline_tests.helpers import COMMAND, find_free_port, wait_until

FINAL_STATUSES = ("SUCCESS", "FAILURE", "CANCELED")
RUN_TIMEOUT = 400


class UiClient:
    def __init__(self, port, data_directory):
        self.url = f"http://127.0.0.1:{port}"
        self.data_directory = data_directory

    def execute_query(self, query_text, **variables):
        body = json.dumps({"query": query_text, "variables": variables}).encode()
        request = Request(f"{self.url}/graphql", body, {"Content-Type": "application/json"})
        with urlopen(request) as response:
            result = json.load(response)
        assert "errors" not in result, result
        return next(iter(result["data"].values()))

    def is_up(self):
        try:
            return bool(self.execute_query("{ version }"))
        except OSError:
            return False

    def list_run_statuses(self):
        """Return the status of every run, oldest first."""
        runs = self.execute_query("{ runsOrError { ... on Runs { results { status } } } }")[
            "results"
        ]
        return [run["status"] for run in reversed(runs)]

    @contextmanager
    def expect_runs(self, *expected_statuses):
        """Assert that the block causes exactly these runs, and wait for them to end."""
        previous_run_count = len(self.list_run_statuses())
        yield

        def count_finished_runs():
            return sum(
                status in FINAL_STATUSES for status in self.list_run_statuses()[previous_run_count:]
            )

        wait_until(lambda: count_finished_runs() >= len(expected_statuses), RUN_TIMEOUT, 1)
        assert self.list_run_statuses()[previous_run_count:] == list(expected_statuses)

    def launch_run(self, assets=(), shard_count=None, **overrides):
        """Materialize `assets`, or launch the refresh job. `shard_count` adds a partition range."""
        (repository,) = self.execute_query(
            "{ repositoriesOrError { ... on RepositoryConnection { nodes { name location { name } } } } }"
        )["nodes"]
        selector = {
            "repositoryLocationName": repository["location"]["name"],
            "repositoryName": repository["name"],
            "jobName": "__ASSET_JOB" if assets else "refresh",
            "assetSelection": [{"path": [name]} for name in assets] or None,
        }
        tags = build_refresh_tags(shard_count) if shard_count else {}
        metadata = {"tags": [{"key": key, "value": value} for key, value in tags.items()]}
        result = self.execute_query(
            "mutation ($p: ExecutionParams!) { launchRun(executionParams: $p) { __typename } }",
            p={
                "selector": selector,
                "executionMetadata": metadata,
                "runConfigData": build_run_config(**overrides),
            },
        )
        assert result["__typename"] == "LaunchRunSuccess"

    def launch_backfill(self, assets, **overrides):
        """Materialize all partitions of `assets`, as "Materialize all" does. Return its id."""
        parameters = {
            "assetSelection": [{"path": [name]} for name in assets],
            "allPartitions": True,
            "runConfigData": build_run_config(**overrides),
        }
        return self.execute_query(
            """mutation ($p: LaunchBackfillParams!) { launchPartitionBackfill(backfillParams: $p) {
                ... on LaunchBackfillSuccess { backfillId } } }""",
            p=parameters,
        )["backfillId"]

    def cancel_backfill(self, backfill_id):
        self.execute_query(
            "mutation ($id: String!) { cancelPartitionBackfill(backfillId: $id) { __typename } }",
            id=backfill_id,
        )

    def get_asset_nodes(self, fields):
        nodes = self.execute_query(f"{{ assetNodes {{ assetKey {{ path }} {fields} }} }}")
        return {node["assetKey"]["path"][0]: node for node in nodes}

    def get_unsynced_assets(self):
        nodes = self.get_asset_nodes("staleStatus")
        return {name for name, node in nodes.items() if node["staleStatus"] == "STALE"}

    def get_failed_assets(self):
        """Return the assets whose latest run failed without materializing them."""
        assets = self.execute_query(
            """query ($keys: [AssetKeyInput!]!) { assetsLatestInfo(assetKeys: $keys) {
                assetKey { path } latestRun { id status } latestMaterialization { runId } } }""",
            keys=[{"path": [name]} for name in self.get_asset_nodes("")],
        )
        return {
            asset["assetKey"]["path"][0]
            for asset in assets
            if (run := asset["latestRun"])
            and run["status"] == "FAILURE"
            and (asset["latestMaterialization"] or {}).get("runId") != run["id"]
        }

    def get_latest_metadata(self):
        """Return the path and boolean metadata of each asset's latest materialization."""
        nodes = self.get_asset_nodes(
            """assetMaterializations(limit: 1) { metadataEntries { label
                ... on PathMetadataEntry { path } ... on BoolMetadataEntry { boolValue } } }"""
        )
        return {
            name: {
                entry["label"]: entry.get("path", entry.get("boolValue"))
                for entry in event["metadataEntries"]
            }
            for name, node in nodes.items()
            for event in node["assetMaterializations"]
        }

    def count_shards(self):
        """Return the materialized, failed and in-progress partition counts of review_embeddings."""
        nodes = self.get_asset_nodes(
            "partitionStats { numMaterialized numFailed numMaterializing }"
        )
        return list(nodes["review_embeddings"]["partitionStats"].values())


def build_run_config(**overrides):
    return {"resources": {"settings": {"config": overrides}}}


@contextmanager
def run_ui(data_directory, *options, stop_signal=signal.SIGINT):
    """Run `bookdim ui`, and assert on exit that it stopped cleanly and printed no warning."""
    port = find_free_port()
    client = UiClient(port, data_directory)
    log_path = data_directory.root.with_name("terminal.log")
    command = [*COMMAND, "ui", "--out", data_directory.root, "--port", str(port), *options]
    with log_path.open("w") as log, subprocess.Popen(command, stdout=log, stderr=log) as server:
        try:
            wait_until(lambda: client.is_up() or server.poll() is not None, 240)
            assert server.poll() is None, log_path.read_text()
            yield client
        finally:
            server.send_signal(stop_signal)
            exit_code = server.wait(90)
    wait_until(lambda: not client.is_up(), 10)
    assert exit_code == 0 or stop_signal == signal.SIGKILL
    assert not re.search("DEBUG|Warning|WARNING", log_path.read_text()), log_path.read_text()


def get_extras_environment():
    """Return an environment that imports dagster-celery, dagster-postgres and dg, or skip."""
    extras_path = os.environ.get("DAGSTER_EXTRAS_PATH")
    if not extras_path:
        pytest.skip("needs DAGSTER_EXTRAS_PATH, which `make test` sets")
    paths = filter(None, [extras_path, os.environ.get("PYTHONPATH")])
    return os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
