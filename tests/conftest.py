import os
import shutil
import signal
import uuid

import pytest
from hypothesis import HealthCheck, settings

from support import loopback
from support.commands import ROOT

loopback.stay_on_this_machine()
# A shell's background job ignores Ctrl-C, and so would the commands that tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

TRACKERS = ["tensorboard", "mlflow_sqlite", "mlflow_server", "wandb_online", "wandb_offline"]


def pytest_itemcollected(item):
    """An export to a server takes a second, so long series of them are left to `tox -e slow`."""
    is_served = "mlflow_server" in item.name or "wandb_online" in item.name
    if is_served and item.get_closest_marker("many_exports"):
        item.add_marker("slow")


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path_factory, monkeypatch):
    monkeypatch.chdir(tmp_path_factory.mktemp("cwd"))


@pytest.fixture(scope="session", autouse=True)
def away_from_home(tmp_path_factory):
    folder = str(tmp_path_factory.mktemp("wandb-home"))
    os.environ.update(
        dict.fromkeys(("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"), folder)
    )


@pytest.fixture(scope="session")
def samples():
    """Third parties' logs, which are not part of the repository."""
    folder = ROOT.parent / "shared/samples"
    if not folder.is_dir():
        pytest.skip("the third-party sample logs are not here")
    return folder


@pytest.fixture(scope="session")
def empty_database(tmp_path_factory):
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    folder = tmp_path_factory.mktemp("empty-database")
    SqlAlchemyStore(f"sqlite:///{folder}/mlflow.db", str(folder / "mlruns")).engine.dispose()
    return folder / "mlflow.db"


@pytest.fixture(scope="session")
def served_database(tmp_path_factory, empty_database):
    path = shutil.copy(empty_database, tmp_path_factory.mktemp("server"))
    with loopback.mlflow_server(f"sqlite:///{path}", os.path.dirname(path)) as url:
        yield url, path


@pytest.fixture(scope="session")
def standin():
    from support.wandb_standin import StandIn

    with StandIn() as server:
        yield server


@pytest.fixture
def tensorboard(tmp_path_factory):
    from support.tensorboards import TensorBoardTracker

    return TensorBoardTracker(tmp_path_factory.mktemp("destination") / "tb")


@pytest.fixture
def mlflow_sqlite(tmp_path_factory, empty_database):
    from support.mlflows import MlflowTracker

    path = shutil.copy(empty_database, tmp_path_factory.mktemp("destination"))
    return MlflowTracker(f"sqlite:///{path}", "x", path)


@pytest.fixture
def mlflow_server(served_database):
    from support.mlflows import MlflowTracker

    url, path = served_database
    return MlflowTracker(url, uuid.uuid4().hex, path)


@pytest.fixture
def wandb_online(standin, monkeypatch):
    from support.wandbs import WandbTracker

    monkeypatch.setenv("WANDB_BASE_URL", standin.url)
    return WandbTracker(standin, uuid.uuid4().hex)


@pytest.fixture
def wandb_offline(tmp_path_factory):
    from support.wandbs import OfflineWandbTracker

    return OfflineWandbTracker(tmp_path_factory.mktemp("destination") / "offline")


@pytest.fixture(params=TRACKERS)
def tracker(request):
    return request.getfixturevalue(request.param)
