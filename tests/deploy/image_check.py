"""`make image-test`: build the image with buildah, and run it with no container engine. Too slow for every test run."""

import asyncio
import json
import os
import signal
import subprocess
from dataclasses import dataclass
from pathlib import Path

import pytest
from aiohttp import ClientSession

from tests.deploy.parts import output_of, serving, until
from tests.support.agents import loopback_only
from tests.support.needs import ROOT
from tests.support.provider import Provider, Say

pytestmark = pytest.mark.timeout(400)

# As an engine would: a read-only root, the volume on top, and the command as process 1 under the image's user.
ENTER = """
root=$1 volume=$2 at=$3 user=$4 folder=$5; shift 5
mount --bind "$root" "$root" && mount -o remount,bind,ro "$root" && mount --bind "$volume" "$root$at" &&
mount -t proc proc "$root/proc" && mount --rbind /dev "$root/dev" && mount --bind /etc/hosts "$root/etc/hosts" &&
exec /usr/sbin/chroot --userspec "$user" --groups '' "$root" env --chdir "$folder" "$@"
"""


@dataclass(frozen=True)
class Image:
    root: Path
    volume: Path
    config: dict

    def command(self, *argv):
        (at,) = self.config["Volumes"]
        isolated = ["unshare", "--mount", "--pid", "--fork", "sh", "-c", ENTER, "enter"]
        return [*isolated, self.root, self.volume, at, self.config["User"], self.config["WorkingDir"], *argv]

    def environment(self, **extra):
        return dict(variable.split("=", 1) for variable in self.config["Env"]) | extra

    def run(self, *argv):
        return subprocess.run(self.command(*argv), env=self.environment(), capture_output=True, text=True)

    def serve(self, log, **settings):
        command = self.command(*self.config["Entrypoint"], *self.config["Cmd"])
        return serving(command, log, env=self.environment(**settings))

    def healthy(self):
        return self.run(*self.config["Healthcheck"]["Test"][1:]).returncode == 0


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("image")

    def buildah(*argv):
        storage = ["--storage-driver", "vfs", "--root", folder / "storage", "--runroot", folder / "run"]
        return output_of("buildah", *storage, *argv).strip()

    base = buildah("from", "scratch")
    buildah("add", base, ROOT / ".tools/rootfs.tar", "/")
    buildah("config", "--env", "PATH=/usr/sbin:/usr/bin", base)
    buildah("commit", base, "base")
    # The build trusts the certificates that this machine does, which a package mirror may need.
    flags = ["--isolation", "chroot", "--format", "docker", "--volume", "/etc/ssl/certs:/etc/ssl/certs:ro"]
    buildah("build", *flags, "--build-arg", "BASE_IMAGE=localhost/base", "--tag", "turnstop", ROOT)

    config = json.loads(buildah("inspect", "--type", "image", "turnstop"))["Docker"]["config"]
    root = Path(buildah("mount", buildah("from", "--pull-never", "turnstop")))
    output_of("cp", "--archive", f"{root}{next(iter(config['Volumes']))}", folder / "volume")
    (root / "etc/hosts").touch()
    print(f"\n{buildah('images')}\n{output_of('du', '--summarize', '--si', '--apparent-size', root / 'opt/turnstop')}")
    yield Image(root, folder / "volume", config)
    buildah("rm", "--all")
    buildah("rmi", "--all")


def first_process(proxy):
    return int(Path(f"/proc/{proxy.process.pid}/task/{proxy.process.pid}/children").read_text())


def test_the_image_runs_as_a_numeric_user_that_can_write_only_the_volume(image):
    assert image.config["User"] == "10001:10001"
    assert image.run("id", "-u").stdout == "10001\n"
    assert "Read-only file system" in image.run("touch", "/tmp/file").stderr


def test_the_image_has_the_valkey_extra_and_no_build_tools(image):
    assert image.run("python", "-c", "import valkey").returncode == 0
    assert "No module named" in image.run("python", "-c", "import pip").stderr
    assert not (image.root / "source").exists()


def test_the_demo_works_in_the_image(image):
    with loopback_only():
        assert "max_stale_turns" in image.run(*image.config["Entrypoint"], "demo").stdout


async def test_the_image_relays_stops_a_run_and_remembers_that_after_a_restart(image, tmp_path):
    with loopback_only():
        async with Provider() as provider:
            settings = {"TURNSTOP_UPSTREAM": provider.url, "TURNSTOP_MAX_TURNS": "2"}
            assert not image.healthy()
            async with image.serve(tmp_path / "log", **settings) as proxy, ClientSession() as http:
                assert image.healthy()
                assert (await http.get("http://127.0.0.2:9787/readyz")).ok  # not only on 127.0.0.1
                assert [await proxy.turn("a") for _ in range(3)] == [(200, None), (200, None), (402, "max_turns")]
                os.kill(first_process(proxy), signal.SIGKILL)
                await proxy.process.wait()
            async with image.serve(tmp_path / "log", **settings) as proxy:
                assert await proxy.turn("a") == (402, "max_turns")
                # As `docker exec` would, with the admin token that the first start generated.
                assert json.loads(image.run("turnstop", "runs", "a", "--json").stdout)["stop_reason"] == "max_turns"
            assert len(provider.turns) == 2
    assert {(image.volume / name).stat().st_uid for name in ("store.db", "admin_token")} == {10001}


async def test_sigterm_lets_a_turn_finish_and_logs_the_run_summary(image, tmp_path):
    arrived, may_finish = asyncio.Event(), asyncio.Event()

    async def slow(_):
        arrived.set()
        await may_finish.wait()
        return Say("Done.")

    async def draining():
        async with ClientSession() as http:
            return not (await http.get("http://127.0.0.1:9787/readyz")).ok

    with loopback_only():
        async with Provider(slow) as provider, image.serve(tmp_path / "log", TURNSTOP_UPSTREAM=provider.url) as proxy:
            turn = asyncio.create_task(proxy.turn("b"))
            await arrived.wait()
            os.kill(first_process(proxy), signal.SIGTERM)
            assert await until(draining)
            may_finish.set()
            assert await turn == (200, None)
            assert await proxy.process.wait() == 0
    assert [(event["run"], event["turns"]) for event in proxy.events("run_end")] == [("b", 1)]
