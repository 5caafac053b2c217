from bookdim_pipeline.defs.local_runner import run_locally
from bookdim_pipeline.ratings import bayes
from bookdim_pipeline_tests.helpers import copy_data_directory


def test_published_and_evaluated_models_have_the_same_content_features(
    content_run, tmp_path, monkeypatch
):
    data_directory = copy_data_directory(content_run, tmp_path / "out", seed=1)
    fit_bayes = bayes.fit_bayes
    feature_checksums = []

    def record_fit(ratings, seed):
        feature_checksums.append(abs(ratings.content_features).sum())
        return fit_bayes(ratings, seed)

    monkeypatch.setattr(bayes, "fit_bayes", record_fit)
    for step_name in ("rating_model", "appeal_rehearsal", "model_evaluation"):
        previous_count = len(feature_checksums)
        run_locally(data_directory, [step_name])
        assert len(feature_checksums) > previous_count
    assert min(feature_checksums) == max(feature_checksums) > 0
