import contextlib
import secrets

import pytest

pytest.register_assert_rewrite("support", "process")

from support import Namespace, eventually, run  # noqa: E402


@contextlib.contextmanager
def new_namespace():
    namespace = Namespace(f"portwise-test-{secrets.token_hex(3)}")
    run("kubectl", "create", "namespace", namespace.name)
    eventually(lambda: namespace.get("serviceaccount", "default"))
    yield namespace
    run("kubectl", "delete", "namespace", namespace.name, "--wait=false")


@pytest.fixture
def namespace():
    with new_namespace() as made:
        yield made


@pytest.fixture
def stack():
    with contextlib.ExitStack() as made:
        yield made
