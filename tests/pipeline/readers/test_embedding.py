import numpy as np
import pytest
from PIL import Image

from support.input_files import load, refusal

torch = pytest.importorskip("torch", reason="needs the 'embed' extra")
transformers = pytest.importorskip("transformers", reason="needs the 'embed' extra")


@pytest.fixture
def photos(tmp_path):
    noise = np.random.default_rng(0).integers(0, 256, (90, 120, 3), np.uint8)
    for name, values in (("colour", noise), ("grey", noise[:, :, 0])):
        (tmp_path / "photos" / name).mkdir(parents=True)
        Image.fromarray(values).save(tmp_path / "photos" / name / "a.png")
    return tmp_path / "photos"


@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_features_are_the_networks_and_new_photos_need_no_option(photos, name):
    dataset = load(photos, embed=name)
    assert len(dataset.form.recipe["revision"]) == 40
    images = [Image.open(photos / path).convert("RGB") for path in dataset.ids()]
    inputs = transformers.AutoImageProcessor.from_pretrained(name)(images, return_tensors="pt")
    with torch.no_grad():
        expected = transformers.AutoModel.from_pretrained(name)(**inputs).pooler_output.flatten(1)
    np.testing.assert_allclose(dataset.features(), expected, atol=1e-3)
    new = load(photos / "grey", labelled=False, like=dataset.form)
    np.testing.assert_allclose(new.features(), expected[1:], atol=1e-3)


def save_small_vit(folder, seed):
    """Like the published ViT classifiers, it has no weights for its pooler."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = transformers.ViTForImageClassification(transformers.ViTConfig(**sizes)).eval()
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(
        '{"image_processor_type": "ViTImageProcessor"}'
    )
    return model


def test_a_network_with_no_pooler_gives_its_class_token(photos, tmp_path):
    model = save_small_vit(tmp_path / "vit", 0)
    dataset = load(photos, embed=tmp_path / "vit")
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path / "vit")
    with torch.no_grad():
        output = model.vit(**processor(Image.open(photos / "colour/a.png"), return_tensors="pt"))
    np.testing.assert_allclose(dataset.features()[0], output.last_hidden_state[0, 0], atol=1e-4)


def test_other_weights_than_in_training_are_refused(photos, tmp_path):
    save_small_vit(tmp_path / "one", 0)
    save_small_vit(tmp_path / "other", 1)
    like = load(photos, embed=tmp_path / "one").form
    assert "'weights'" in refusal(photos, like=like, embed=tmp_path / "other")


def test_a_folder_that_holds_no_network(photos):
    assert "cannot read the network" in refusal(photos, embed=photos)
