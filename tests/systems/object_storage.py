import secrets
import sys

from systems.machine import find_free_port, wait_for


def start_minio(machine):
    """Returns the environment in which s3://sky is an empty bucket."""
    address, password = f"127.0.0.1:{find_free_port()}", secrets.token_hex(16)
    variables = {
        "MINIO_ROOT_USER": "tests",
        "MINIO_ROOT_PASSWORD": password,
        "MINIO_BROWSER": "off",
        "MINIO_UPDATE": "off",
    }
    words = ["--address", address, "--certs-dir", machine.directory / "certs", "--quiet", machine.directory / "objects"]
    machine.start("minio", "minio", "server", *words, stop="kill", **variables)
    environment = {
        "AWS_ENDPOINT_URL": f"http://{address}",
        "AWS_ACCESS_KEY_ID": "tests",
        "AWS_SECRET_ACCESS_KEY": password,
        "AWS_EC2_METADATA_DISABLED": "true",
        "no_proxy": "127.0.0.1",
    }
    make_bucket = [sys.executable, "-c", "import s3fs; s3fs.S3FileSystem().mkdir('sky')"]
    wait_for(lambda: machine.attempt(*make_bucket, **environment).returncode == 0, 60, lambda: machine.log("minio"))
    return environment
