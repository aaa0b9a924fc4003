"""The extractors that need no network: their accuracy on scenes and faces, and their speed.

python benchmarks/image_features.py DATA [pyramid | fisher | dinov2 | faces | speed ...]

`speed` needs opencv-python-headless and scikit-image, and `dinov2` the `embed` extra.
"""

import json
import tarfile
import warnings
from functools import partial

import numpy as np
from PIL import Image
from sklearn.model_selection import GridSearchCV
from sklearn.svm import LinearSVC
from threadpoolctl import threadpool_limits

from llknn_pipeline.features.dense_sift import dense_sift
from llknn_pipeline.features.fisher import Fisher
from llknn_pipeline.features.hog import Hog
from llknn_pipeline.features.pyramid import Pyramid
from llknn_pipeline.stores.run import Run
from measure import ROOT, best_of, command, print_table, run_parts

JOB = ROOT / "pipeline/jobs/scenes-15.toml"
SCENE_SPLITS = ("--train-per-class", 100, "--repeats", 10)


def unpacked(archive, scratch):
    with tarfile.open(archive) as opened:
        opened.extractall(scratch / "images", filter="data")
    return next((scratch / "images").iterdir())


def result_of(*arguments):
    seconds, peak, printed = command(*arguments, "--json")
    return json.loads(printed), f"{seconds:.0f} s, {peak:.1f} GiB"


def in_percent(accuracies):
    return f"{100 * np.mean(accuracies):.2f} ± {100 * np.std(accuracies, ddof=1):.2f}"


def of_rule(result, rule):
    figures = result["rules"][rule]
    return f"{100 * figures['accuracy']:.2f} ± {100 * figures['accuracy_std']:.2f}"


def linear_svm(run, unit):
    """One against the rest, with `C` from three folds of the training rows."""
    data = run.open_features(unit, "train")
    train, test = (run.row_numbers(unit.split, role) for role in ("train", "test"))
    rows = data.features(train)
    mean = rows.mean(axis=0)
    rows -= mean
    # The machine lies in the span of the training rows, where it is far faster to fit.
    values, vectors = np.linalg.eigh((rows @ rows.T).astype(np.float64))
    is_kept = values > 1e-6 * values[-1]
    to_span = vectors[:, is_kept] / np.sqrt(values[is_kept] * values.mean())
    search = GridSearchCV(LinearSVC(dual=True, max_iter=5000), {"C": [0.3, 1, 3, 10]}, cv=3)
    search.fit(values[is_kept] * to_span, data.labels(train))
    return search.score((data.features(test) - mean) @ rows.T @ to_span, data.labels(test))


def scenes(source, scratch, *options):
    by_job, job_cost = result_of("run", JOB, "--data", source, *options)
    out = scratch / "run"
    by_default, cost = result_of("evaluate", source, *options, *SCENE_SPLITS, "--out", out)
    run = Run.open(str(out))
    by_svm = [linear_svm(run, unit) for unit in run.units]
    rows = [
        [f"The job, {name}", of_rule(point, "vote"), of_rule(point, "mean"), job_cost]
        for name, point in zip(("cut off", "no cut-off"), by_job["points"], strict=True)
    ]
    rows.append(["Defaults", of_rule(by_default, "vote"), of_rule(by_default, "mean"), cost])
    print_table(["", "Vote", "Mean", "Took"], [*rows, ["Linear SVM", in_percent(by_svm), "", ""]])
    print(f"First split: {by_default['splits'][0]['accuracy']:.2%}, the SVM {by_svm[0]:.2%}\n")


def pyramid(data, scratch):
    """15 Scenes as spatial pyramids."""
    scenes(unpacked(data / "scenes15.tar.xz", scratch), scratch, "--extract", "pyramid")


def fisher(data, scratch):
    """15 Scenes as Fisher vectors."""
    scenes(unpacked(data / "scenes15.tar.xz", scratch), scratch, "--extract", "fisher")


def dinov2(data, scratch):
    """15 Scenes through facebook/dinov2-small."""
    folder, store = unpacked(data / "scenes15.tar.xz", scratch), scratch / "features"
    print("Import:", result_of("import", folder, store, "--embed", "facebook/dinov2-small")[1])
    scenes(store, scratch)


def faces(data, scratch):
    """Faces with the defaults, ten splits."""
    orl, yale, arrays = (
        unpacked(data / "orl_faces.tar.xz", scratch),
        scratch / "yale",
        np.load(data / "yaleb_48x42.npz"),
    )
    for number, (face, person) in enumerate(zip(arrays["X"], arrays["y"], strict=True)):
        (yale / str(person)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(face.reshape(48, 42)).save(yale / f"{person}/{number}.png")
    rows = []
    for name, folder, own_size, counts in (
        ("ORL", orl, "112x92", (1, 3, 5, 8)),
        ("Yale B", yale, "48x42", (5, 20)),
    ):
        for count in counts:
            protocol = "--train-per-class", count, "--repeats", 10
            features = (), ("--image-size", own_size), ("--extract", "hog")
            results = [result_of("evaluate", folder, *protocol, *each)[0] for each in features]
            rows.append([name, count, *(of_rule(result, "vote") for result in results)])
    print_table(["Faces", "A person", "Pixels, 32x32", "Pixels, own size", "HOG"], rows)


def speed(data, scratch):
    """Milliseconds an image of 15 Scenes on one thread, from its file's bytes."""
    import cv2
    from skimage import feature
    from sklearn.mixture import GaussianMixture

    files = sorted(unpacked(data / "scenes15.tar.xz", scratch).glob("*/*"))[::45]
    contents, random = [file.read_bytes() for file in files], np.random.default_rng(0)
    sample = np.concatenate([Fisher().sample(each, len(contents), random) for each in contents])
    words, codebook = Pyramid().learn(sample), Fisher().learn(sample)
    mixture = GaussianMixture(256, covariance_type="diag", max_iter=1)
    with warnings.catch_warnings(action="ignore"):  # Only its size matters here.
        mixture.fit(sample[:9999] @ codebook.arrays["axes"])
    patches = {content: dense_sift(content, 256**2) for content in contents}
    # The same number of patches, all of the smallest size, which is the fastest for OpenCV.
    points = {
        content: [cv2.KeyPoint(200 * x, 200 * y, 8 / 3, 0) for y, x in own.places]
        for content, own in patches.items()
    }

    def grey(content):
        return cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_GRAYSCALE)

    def opencv_sift(content):
        return cv2.SIFT_create().compute(grey(content), points[content])[1]

    def scikit_fisher(content):
        reduced = opencv_sift(content) / 512 @ codebook.arrays["axes"]
        return feature.fisher_vector(reduced, mixture, improved=True)

    def scikit_hog(content):
        return feature.hog(cv2.resize(grey(content), (200, 200)), 12, (14, 14), (2, 2))

    def extract(extractor, content):
        return extractor.extract([extractor.prepare(content)])

    def milliseconds(function):
        return f"{1000 * best_of(2, lambda: list(map(function, contents))) / len(contents):.1f}"

    cv2.setNumThreads(1)
    pairs = {
        "Dense SIFT": (partial(dense_sift, n_pixels=256**2), opencv_sift),
        "pyramid": (partial(extract, Pyramid().load_with(words)), None),
        "fisher": (partial(extract, Fisher().load_with(codebook)), scikit_fisher),
        "hog": (partial(extract, Hog((200, 200))), scikit_hog),
    }
    with threadpool_limits(1):
        rows = [
            [name, milliseconds(ours), milliseconds(theirs) if theirs else ""]
            for name, (ours, theirs) in pairs.items()
        ]
    print_table(["", "llknn", "OpenCV and scikit-image"], rows)


if __name__ == "__main__":
    run_parts([pyramid, fisher, dinov2, faces, speed])
