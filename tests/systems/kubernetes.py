"""A one-node Kubernetes with the Dask operator. Its pods are a bare image with this machine's Python mounted in."""

import hashlib
import io
import json
import os
import platform
import secrets
import shlex
import shutil
import sys
import tarfile
from importlib.resources import files
from pathlib import Path

from systems.machine import wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kubelet", "kubectl", "containerd", "ctr", "runc", "busybox", "openssl", "ss")
ROOT = Path(__file__).parents[2]
IMAGE, NAMESPACE = "localhost/bare:1", "skysweep"
# The kubelet sets these for the whole machine, so it is shown copies.
_KERNEL_SETTINGS = (
    "vm/overcommit_memory vm/panic_on_oom kernel/panic kernel/panic_on_oops "
    "kernel/keys/root_maxkeys kernel/keys/root_maxbytes"
)


def start_kubernetes(machine):
    """Afterwards, commands act as a user who has only the shipped Role. Returns a kubectl with every right."""
    directory = machine.directory
    tokens = {"admin": secrets.token_hex(), "astronomer": secrets.token_hex()}
    (directory / "tokens.csv").write_text(
        f"{tokens['admin']},admin,1,system:masters\n{tokens['astronomer']},astronomer,2,skysweep-users\n"
    )
    for user, token in tokens.items():
        cluster = {
            "server": "https://127.0.0.1:6443",
            "certificate-authority": str(directory / "certs" / "apiserver.crt"),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "tests", "cluster": cluster}],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "tests", "context": {"cluster": "tests", "user": user, "namespace": NAMESPACE}}],
            "current-context": "tests",
        }
        (directory / f"{user}.json").write_text(json.dumps(config))
    admin = directory / "admin.json"
    machine.environment |= {"KUBECONFIG": str(directory / "astronomer.json"), "KUBECACHEDIR": str(directory / "cache")}

    def kubectl(*words, check=True):
        return (machine.run if check else machine.attempt)("kubectl", "--kubeconfig", admin, *words)

    _start_control_plane(machine, admin, kubectl)
    _start_node(machine, admin, kubectl)
    kubectl(
        "apply",
        "--server-side",
        "-f",
        files("dask_kubernetes") / "operator/deployment/helm/dask-kubernetes-operator/crds",
    )
    kubectl("apply", "-f", ROOT / "cluster/deploy/kubernetes")
    kubectl("wait", "--for=condition=Established", "crd", "--all")
    # These pods need the host's folders and network, which the shipped namespace forbids. It still warns.
    kubectl("label", "--overwrite", "namespace", NAMESPACE, "pod-security.kubernetes.io/enforce=privileged")
    operator = ["-m", "kopf", "run", "-m", "dask_kubernetes.operator.controller", "--all-namespaces", "--standalone"]
    machine.start("operator", sys.executable, *operator, stop="kill", KUBECONFIG=str(admin))
    return kubectl


def _start_control_plane(machine, admin, kubectl):
    directory, key = machine.directory, machine.directory / "accounts.key"
    machine.run("openssl", "genrsa", "-out", key, "2048")
    machine.start("etcd", "etcd", "--data-dir", directory / "etcd", "--unsafe-no-fsync", stop="kill")
    options = {
        "etcd-servers": "http://127.0.0.1:2379",
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "cert-dir": directory / "certs",
        "token-auth-file": directory / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-issuer": "https://127.0.0.1:6443",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-cluster-ip-range": "127.96.0.0/16",
        "endpoint-reconciler-type": "none",
        "kubelet-preferred-address-types": "InternalIP",
    }
    machine.start("api", "kube-apiserver", *(f"--{name}={value}" for name, value in options.items()), stop="kill")
    wait_for(lambda: kubectl("get", "--raw=/readyz", check=False).returncode == 0, 90, lambda: machine.log("api"))
    for program in ("kube-controller-manager", "kube-scheduler"):
        machine.start(program, program, f"--kubeconfig={admin}", "--leader-elect=false", "--secure-port=0", stop="kill")


def _start_node(machine, admin, kubectl):
    directory = machine.directory
    (directory / "cni").mkdir()
    (directory / "cni" / "loopback.conf").write_text(
        json.dumps({"cniVersion": "0.3.1", "name": "lo", "type": "loopback"})
    )
    (directory / "containerd.toml").write_text(f"""
        version = 2
        root = "/var/lib/containerd"
        [plugins."io.containerd.grpc.v1.cri"]
        sandbox_image = "{IMAGE}"
        restrict_oom_score_adj = true
        disable_apparmor = true
        containerd.snapshotter = "native"
        cni = {{ bin_dir = "/usr/lib/cni", conf_dir = "{directory / "cni"}" }}
    """)
    kubelet = {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "address": "127.0.0.1",
        "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
        "authorization": {"mode": "AlwaysAllow"},
        "cgroupsPerQOS": False,
        "enforceNodeAllocatable": [],
        "failSwapOn": False,
        "failCgroupV1": False,
        "oomScoreAdj": 0,
        "makeIPTablesUtilChains": False,
        "evictionHard": {"memory.available": "1Mi"},
        "resolvConf": "",
    }
    (directory / "kubelet.json").write_text(json.dumps(kubelet))
    _write_image(directory / "image.tar")
    script = f"""
        set -e
        cd {shlex.quote(str(directory))}
        for place in /run /var/lib /var/log; do mount -t tmpfs none $place; done
        for name in {_KERNEL_SETTINGS}; do
            [ -e /proc/sys/$name ] || continue
            cat /proc/sys/$name > /run/${{name##*/}} && mount --bind /run/${{name##*/}} /proc/sys/$name
        done
        containerd --config containerd.toml &
        until ctr -n k8s.io images import --snapshotter native image.tar; do sleep 0.2; done
        kubelet --config kubelet.json --kubeconfig {admin.name} --hostname-override node --cloud-provider external &
        wait
    """
    # In a namespace of processes too, so that every container ends with it.
    machine.start("node", "unshare", "--mount-proc", "--pid", "--kill-child", "bash", "-c", script, stop="kill")
    wait_for(lambda: kubectl("get", "node", "node", check=False).returncode == 0, 60, lambda: machine.log("node"))
    addresses = {"status": {"addresses": [{"type": "InternalIP", "address": "127.0.0.1"}]}}
    kubectl("patch", "node", "node", "--subresource=status", "-p", json.dumps(addresses))
    kubectl("taint", "node", "node", "node.cloudprovider.kubernetes.io/uninitialized-")
    kubectl("wait", "--for=condition=Ready", "node/node", "--timeout=60s")
    base_command = ["-n", "default", f"--image={IMAGE}", '--overrides={"spec": {"hostNetwork": true}}']
    wait_for(lambda: kubectl("run", "first", *base_command, check=False).returncode == 0, 30)
    kubectl("wait", "-n", "default", "--for=condition=Ready", "pod/first", "--timeout=60s")


def _build_tar(entries):
    with io.BytesIO() as content:
        with tarfile.open(fileobj=content, mode="w") as archive:
            for name, data in entries.items():
                entry = tarfile.TarInfo(name)
                entry.size, entry.mode = len(data), 0o755
                archive.addfile(entry, io.BytesIO(data))
        return content.getvalue()


def _write_image(path):
    users = b"root:x:0:0::/:/busybox\nskysweep:x:1000:1000::/:/busybox\n"
    layer = _build_tar({"busybox": Path(shutil.which("busybox")).read_bytes(), "etc/passwd": users})
    config = {
        "os": "linux",
        "architecture": {"x86_64": "amd64", "aarch64": "arm64"}[platform.machine()],
        "config": {"Entrypoint": ["/busybox", "sleep", "1000000"], "User": "1000"},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": config, "manifest.json": manifest}
    path.write_bytes(
        _build_tar({"layer.tar": layer} | {name: json.dumps(one).encode() for name, one in documents.items()})
    )


def build_profile(writable, variables, user):
    """The settings with which this cluster's pods can run skysweep."""
    readable = {"/usr", "/lib", "/lib64", sys.base_prefix, sys.prefix, str(ROOT)} - {""}
    mounts = [
        (path, path not in map(str, writable))
        for path in sorted({*readable, *map(str, writable)})
        if Path(path).exists()
    ]
    container = {
        "imagePullPolicy": "Never",
        "volumeMounts": [
            {"name": f"v{n}", "mountPath": path, "readOnly": only} for n, (path, only) in enumerate(mounts)
        ],
    }
    pod = {
        "hostNetwork": True,
        "securityContext": {"runAsUser": user, "runAsNonRoot": user != 0},
        "volumes": [{"name": f"v{n}", "hostPath": {"path": path}} for n, (path, _) in enumerate(mounts)],
        "containers": [container],
    }
    # The same BLAS routines as here, which round alike.
    variables = variables | {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    # The checkout under test, which need not be the one that is installed.
    variables["PYTHONPATH"] = os.pathsep.join(str(ROOT / name) for name in ("workflows", "kernels", "cluster"))
    resources = {"requests": {"cpu": "100m", "memory": "1Gi"}}
    return {
        "skysweep": {
            "cluster": "kubernetes",
            "kubernetes": {"pod": pod, "scheduler-host": "127.0.0.1", "driver-memory": "2Gi", "abandon-timeout": "5s"},
        },
        "kubernetes": {
            "image": IMAGE,
            "resources": resources,
            "env": {"PATH": str(Path(sys.executable).parent), **variables},
        },
    }
