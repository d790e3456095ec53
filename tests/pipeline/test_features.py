"""The frozen encoders and their cache."""

import io
import os
import shutil
import socket
from dataclasses import replace
from importlib.metadata import distribution

import numpy as np
import pytest
import torch
from PIL import Image
from torch.testing import assert_close

from config import preset
from encoders import PictureEncoder, TextEncoder
from pipeline import text_features
from pipeline.caching import CHUNK
from pipeline.features import PictureFeatures, Source
from pipeline.text_features import TextFeatures
from support import pretrained
from support.cache import Cache
from support.console import UserError
from support.corpus import Corpus, Picture
from support.device import CPU
from support.images import load_image

PARTS = ("image", "faces", "objects")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CONCAPS_CACHE", str(tmp_path / "cache"))


@pytest.fixture
def sources(tiny):
    return [Source(p, tiny.corpus) for article in Corpus(tiny.corpus) for p in article.pictures]


def pictures(tiny, **settings):
    return PictureFeatures(tiny.config(**settings), CPU, Cache())


def real_picture(name):
    package = distribution("ultralytics-opencv-headless")
    return load_image(package.locate_file(f"ultralytics/assets/{name}.jpg"))


def test_boxes_that_a_corpus_brings_replace_the_detectors(tiny, sources):
    made = pictures(tiny, detector="never/loaded")
    for part in ("faces", "objects"):
        for source, found in zip(sources[:6], made.get(part, sources[:6])):
            assert found["boxes"].tolist() == list(map(list, getattr(source.picture, part)))
            assert found["features"].shape == (len(found["boxes"]), 512)


def test_a_stopped_fill_resumes_and_states_its_size_first(tiny, sources, monkeypatch, capsys):
    look, seen = PictureEncoder.look, []

    def counted(self, images):
        if len(seen) == CHUNK and "Caching" in capsys.readouterr().err:
            raise KeyboardInterrupt
        seen.extend(images)
        return look(self, images)

    monkeypatch.setattr(PictureEncoder, "look", counted)
    with pytest.raises(KeyboardInterrupt):
        pictures(tiny).fill(["image"], sources)
    monkeypatch.setattr(PictureEncoder, "look", lambda s, i: seen.extend(i) or look(s, i))
    for _ in range(2):
        pictures(tiny).fill(["image"], sources)
    assert len(seen) == len(sources) > 2 * CHUNK


def test_a_cache_that_would_not_fit_is_refused(tiny, sources, monkeypatch):
    usage = shutil.disk_usage(".")
    monkeypatch.setattr(shutil, "disk_usage", lambda _: usage._replace(free=1000))
    with pytest.raises(UserError, match="CONCAPS_CACHE"):
        pictures(tiny).fill(PARTS, sources)


def test_the_cache_follows_the_content_and_the_model(tiny, sources, tmp_path):
    made, picture = pictures(tiny), Picture("a.jpg")
    grids = []
    for original in sources[:2]:
        shutil.copy(original.file, tmp_path / "a.jpg")
        grids.append(made.get("image", [Source(picture, tmp_path)])[0]["features"])
        assert made.key("image", Source(picture, tmp_path)) == made.key("image", original)
    assert not torch.equal(*grids)
    assert pictures(tiny, image_size=96).get("image", sources[:1])[0]["features"].shape == (9, 512)


@pytest.mark.parametrize("size", [(1, 1), (3, 4000), (21, 20)])
def test_tiny_and_thin_images_pass_all_the_detectors(tiny, tmp_path, size):
    Image.new("RGB", size, "grey").save(tmp_path / "a.png")
    made, source = pictures(tiny), Source(Picture("a.png"), tmp_path)
    grid, faces, objects = (made.get(part, [source])[0]["features"] for part in PARTS)
    assert (grid.shape, faces.shape) == ((4, 512), (0, 512)) and objects.isfinite().all()


def test_regions_are_the_objects_and_the_grid_with_their_boxes(tiny, sources):
    [regions] = pictures(tiny, region_grid=2).regions(sources[:1])
    quarters = [[0, 0, 96, 96], [96, 0, 192, 96], [0, 96, 96, 192], [96, 96, 192, 192]]
    assert regions["boxes"].tolist() == list(map(list, sources[0].picture.objects)) + quarters
    assert regions["features"].shape == (6, 512)


def test_features_that_a_corpus_brings_replace_the_encoders(tiny, tmp_path):
    np.savez(tmp_path / "a.npz", regions=np.ones((7, 9)), faces=np.ones((10, 5)))
    made = pictures(tiny, image_model="never/loaded")
    source = Source(Picture(features="a.npz"), tmp_path)
    assert made.regions([source])[0]["features"].shape == (7, 9)
    assert made.get("faces", [source])[0]["features"].shape == (4, 5)


def test_cached_text_states_equal_live_ones_and_transformers(tiny):
    from transformers import AutoModel

    texts = [(0, 7, 8, 9, 2), (0, 11, 2)]
    model = AutoModel.from_pretrained(tiny.roberta)
    expected = model(torch.tensor([texts[1]]), output_hidden_states=True).hidden_states
    for cache_text in (True, False):
        states, mask = TextFeatures(tiny.config(cache_text=cache_text), CPU, Cache(), 1).get(texts)
        assert mask.sum(1).tolist() == [5, 3] and len(states) == 3
        assert_close([state[1:, :3] for state in states], list(expected), atol=3e-3, rtol=0)


def test_a_literal_end_token_is_only_text(tiny):
    tokenizer = pretrained.load_tokenizer(tiny.roberta)
    pieces = tokenizer.encode("a </s> b <pad>", add_special_tokens=False)
    assert not set(pieces) & set(tokenizer.all_special_ids)
    assert tokenizer.decode(pieces) == "a </s> b <pad>"


def test_a_folder_without_tokenizer_files_is_refused(tiny, tmp_path):
    shutil.copy(f"{tiny.roberta}/config.json", tmp_path)
    with pytest.raises(UserError, match="--text-model"):
        pretrained.load_tokenizer(str(tmp_path))


@pytest.mark.slow
def test_the_paper_presets_resnet_and_facenet_load_from_files(sources, tmp_path):
    from facenet_pytorch import InceptionResnetV1
    from torchvision.models import resnet152

    resnet, facenet = resnet152().eval(), InceptionResnetV1(classify=True, num_classes=3).eval()
    files = {"image_model": tmp_path / "resnet152.pth", "face_model": tmp_path / "facenet.pt"}
    for model, file in zip((resnet, facenet), files.values()):
        torch.save(model.state_dict(), file)
    encoder = PictureEncoder(preset(preset="paper", **{k: str(v) for k, v in files.items()}), CPU)
    image = sources[0].image
    [grid], _ = encoder.look(encoder.scaled([image], 224))
    assert grid.shape == (49, 2048)
    with torch.no_grad():
        classes = resnet(encoder.pixels([image], 224, 224))[0]
        assert_close(resnet.fc(grid.mean(0)), classes, rtol=1e-2, atol=1e3)
        facenet.classify = False
        pixels = torch.tensor(np.array(image.resize((160, 160), Image.Resampling.BILINEAR)))
        expected = facenet((pixels.permute(2, 0, 1)[None] - 127.5) / 128)
    assert_close(encoder.faces([image]), expected, atol=1e-4, rtol=0)


def assert_same_in_a_batch(find, images):
    images = [images[0], images[1].resize((90, 150)), images[1].resize((12, 12)), *images[1:]]
    together = find(images)
    for boxes, image in zip(together, images, strict=True):  # near ties may change places
        assert_close(boxes.sort(0).values, find([image])[0].sort(0).values, atol=0.05, rtol=0)
    assert any(map(len, together))


def test_detectors_take_pictures_of_one_size_together_and_find_the_same(tiny, sources):
    made, sizes = pictures(tiny), []
    assert_same_in_a_batch(made.encoder.object_boxes, [source.image for source in sources[:3]])
    photograph = real_picture("zidane").reduce(4)
    others = [photograph.transpose(Image.Transpose.FLIP_LEFT_RIGHT), photograph.point(lambda _: 0)]
    assert_same_in_a_batch(made.encoder.face_boxes, [photograph, *others])

    made.encoder.detr.register_forward_pre_hook(lambda _, inputs: sizes.append(len(inputs[0])))
    bare = [replace(s, picture=replace(s.picture, objects=None)) for s in sources[:3]]
    found = made.get("objects", [bare[0], sources[3], *bare[1:]])
    assert sizes == [3] and len(found[1]["boxes"]) == len(sources[3].picture.objects)


def test_live_texts_are_read_in_bf16_where_the_device_has_it(tiny, monkeypatch):
    config, texts = tiny.config(cache_text=False), [(0, 9, 8, 7, 2), (0, 5, 2)]
    exact, mask = TextFeatures(config, CPU, Cache(), 1).get(texts)
    monkeypatch.setattr(text_features, "half_precision", lambda _: torch.bfloat16)
    rough, _ = TextFeatures(config, CPU, Cache(), 1).get(texts)
    assert {state.dtype for state in rough} == {torch.bfloat16}
    assert_close(torch.stack(rough)[:, mask].float(), torch.stack(exact)[:, mask], atol=0.1, rtol=0)


@pytest.mark.slow
def test_yolo_runs_offline_and_leaves_the_process_as_it_was(sources, tmp_path, monkeypatch):
    def refuse(*args, **_):
        calls.append(args)
        raise OSError("no network in this test")

    calls, originals = [], (Image.open, torch.save)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)
    monkeypatch.setattr(socket.socket, "connect", refuse)
    monkeypatch.setattr(os, "environ", dict(os.environ, TORCH_HOME=str(tmp_path)))
    threads, _ = torch.get_num_threads(), os.environ.pop("OMP_NUM_THREADS", None)
    (tmp_path / "broken.pt").write_text("not a model")
    with pytest.raises(UserError, match="--detector"):
        pretrained.load_yolo(str(tmp_path / "broken.pt"))

    import ultralytics

    ultralytics.YOLO("yolov3-tiny.yaml").save(tmp_path / "yolo.pt")
    config = replace(preset(preset="paper"), detector=str(tmp_path / "yolo.pt"), confidence=1e-9)
    [boxes] = PictureEncoder(config, CPU).object_boxes([sources[0].image])
    assert boxes.shape == (64, 4) and boxes.min() >= 0 and boxes.max() <= 192
    assert_same_in_a_batch(PictureEncoder(config, CPU).object_boxes, [s.image for s in sources[:2]])
    assert not ultralytics.utils.ONLINE and not ultralytics.utils.AUTOINSTALL and not calls
    assert (Image.open, torch.save) == originals
    with pytest.raises(Image.UnidentifiedImageError):
        Image.open(io.BytesIO(b"<html>"))
    assert torch.get_num_threads() == threads and "OMP_NUM_THREADS" not in os.environ

    odd = tmp_path / "Ann's models/yolov3.pt"
    odd.parent.mkdir()
    shutil.copy(tmp_path / "yolo.pt", odd)
    encoder = PictureEncoder(replace(config, detector=str(odd)), CPU)
    assert torch.equal(encoder.object_boxes([sources[0].image])[0], boxes) and not calls

    class Runs:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"model": Runs()}, odd)
    with pytest.raises(UserError, match="--detector"):
        pretrained.load_yolo(str(odd))
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_the_real_detectors_find_the_people_in_a_photograph(downloads):
    photograph = real_picture("bus")
    encoder = PictureEncoder(preset(), CPU)
    [faces], [objects] = encoder.face_boxes([photograph]), encoder.object_boxes([photograph])
    assert len(faces) == 2 and len(objects) >= 4
    for face in faces:  # each lies in a box that is taller than wide: a person's
        around = (objects[:, :2] <= face[:2] + 10).all(1) & (objects[:, 2:] >= face[2:]).all(1)
        assert (around & (objects[:, 3] - objects[:, 1] > objects[:, 2] - objects[:, 0])).any()


@pytest.mark.slow
def test_roberta_large_gives_25_states_for_512_tokens(downloads):
    tokens = torch.randint(4, 50_000, (1, 512))
    states = TextEncoder(preset(preset="paper"), CPU)(tokens, torch.ones_like(tokens))
    assert [state.shape for state in states] == [(1, 512, 1024)] * 25


@pytest.mark.parametrize("kind", ["Siglip", "Dinov2", "ResNet"])
def test_a_hub_encoder_gives_what_transformers_does(tiny, sources, tmp_path, kind):
    import transformers as hf

    folder, sizes = str(tmp_path / kind), {"hidden_size": 16, "num_attention_heads": 2}
    sizes |= {"num_hidden_layers": 1, "image_size": 64, "patch_size": 16}
    crop = {"size": {"shortest_edge": 80}, "crop_size": {"height": 64, "width": 64}}
    if kind == "Siglip":
        folder = tiny.siglip
    else:
        shape, processor = {
            "Dinov2": (sizes, hf.BitImageProcessor(**crop)),
            "ResNet": ({"hidden_sizes": [16] * 4}, hf.ConvNextImageProcessor(size=crop["size"])),
        }[kind]
        hf.AutoModel.from_config(getattr(hf, f"{kind}Config")(**shape)).save_pretrained(folder)
        processor.save_pretrained(folder)
    model, source = hf.AutoModel.from_pretrained(folder), sources[0]
    pixels = hf.AutoImageProcessor.from_pretrained(folder)(source.image, return_tensors="pt")
    with torch.no_grad():
        states = getattr(model, "vision_model", model)(**pixels).last_hidden_state[0]
    patches = states.flatten(1).T if kind == "ResNet" else states[-16:]

    ours = pictures(tiny, image_model=folder)
    assert_close(ours.get("image", [source])[0]["features"].float(), patches, atol=5e-3, rtol=5e-3)
    assert ours.get("objects", [source])[0]["features"].shape == (2, 16)
    cached, ours.live = ours.read("image", [source]), True
    assert_close(ours.finish(ours.read("image", [source])), cached)
    pooled = pictures(tiny, image_model=folder, image_grid=1).get("image", [source])[0]
    assert_close(pooled["features"][0].float(), patches.mean(0), atol=5e-3, rtol=5e-3)
    strip = ours.encoder.scaled([Image.new("RGB", (1, 5000))], 64)
    assert ours.encoder.look(strip)[0][0].shape == patches.shape


def test_a_hub_encoders_whole_picture_is_a_region_as_heavy_as_the_grid(tiny, sources):
    ours = pictures(tiny, image_model=tiny.siglip, max_objects=0, region_grid=2)
    [regions], [image] = ours.regions(sources[:1]), ours.get("image", sources[:1])
    whole, *patches = regions["features"]
    assert regions["boxes"][0].tolist() == [0, 0, *sources[0].image.size] and len(patches) == 4
    assert_close(whole / sum(map(torch.norm, patches)), image["whole"] / image["whole"].norm())


def test_a_text_model_is_no_image_model(tiny, sources):
    with pytest.raises(UserError, match="could not load.*--image-model"):
        pictures(tiny, image_model=tiny.roberta).get("image", sources[:1])
