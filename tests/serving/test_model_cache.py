"""Eviction and invalidation in the model cache."""

from service.model.importing import build_model_from_theta
from service.registry import versions
from service.registry.promotion import TrainingResult
from service.serving.model_cache import ModelCache
from service.settings import Settings
from service.storage.revision_poller import RevisionPoller
from service.storage.storage import Storage

MODEL = build_model_from_theta(
    features=["x"],
    theta=[0, 1],
    classes=None,
    polynomial_degree=1,
    multiclass="one_vs_all",
    threshold=0.5,
    target=None,
)


def test_cache_evicts_the_least_recently_used_model_and_follows_aliases(tmp_path):
    database = Storage.open(Settings(tmp_path)).database
    for name in "abc":
        versions.add_version(database, name, TrainingResult(MODEL, {}), "always", None)
    loaded_model = ModelCache(database, RevisionPoller(database, 1), 1).get_model("a")
    revision_poller = RevisionPoller(database, 1)
    cache = ModelCache(database, revision_poller, max_bytes=2 * loaded_model.estimated_bytes)
    for reference in ("a", "b", "a:1", "c"):
        cache.get_model(reference)
    cached = [name for name in ("a", "a:1", "b", "c") if cache.find_cached_model(name)]
    assert cached == ["a", "a:1", "c"]

    versions.add_version(database, "c", TrainingResult(MODEL, {}), "always", None)
    versions.delete_model(database, "a")
    revision_poller.refresh()
    assert cache.find_cached_model("a") is None
    assert cache.find_cached_model("a:1") is None
    assert cache.find_cached_model("c").version == 2
    database.close()
