"""Text as an input: alone, beside columns and in files; and images beside columns."""

import base64
import json
import re
import shutil
import socket
import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faker import Faker
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from projects import ONE_SPLIT, assert_export_answers_alike, long, prepare
from starlette.testclient import TestClient
from test_checks import unpublished_weights
from test_table_audit import examples_of

import steadfit
from steadfit import paths
from steadfit.commands.export.export import export
from steadfit.commands.predict import predict
from steadfit.commands.project.init import init
from steadfit.commands.score.score import score
from steadfit.commands.serve import application
from steadfit.commands.tune.study import tune
from steadfit.data.checks.copies import text_copies
from steadfit.data.read.readers import new_reader
from steadfit.data.read.tables.files import read_new_file, read_new_text
from steadfit.data.store import Store
from steadfit.errors import UserError
from steadfit.inputs import ridge
from steadfit.inputs.heads import KernelHead, NgramHead
from steadfit.inputs.text.ngrams import BITS, count_ngrams
from steadfit.models.trained.served import Served
from steadfit.networks import pretrained as backbone
from steadfit.networks.encoder import Encoder
from steadfit.report.dataset_page import dataset_page
from steadfit.schema.inputs import CategoryColumn, ColumnFormat, TableInput
from steadfit.stages.compare.stage import compare
from steadfit.stages.evaluate.stage import evaluate
from steadfit.stages.train import growth
from steadfit.stages.train.stage import train
from steadfit.tracking.model import save_mlflow_model

TOPICS = [["invoice", "refund", "payment", "charge"], ["password", "login", "account", "locked"]]
FILLER = re.findall(
    r"\w+",
    "please help today again really need with about since morning thanks soon still cannot problem very odd when why "
    "after before week month phone laptop office home team manager yesterday urgent quickly never always maybe",
)
QUICK_BLEND = {
    "recipe": "blend",
    "steps": 150,
    "blend": {"forest": {"trees": 10}, "boosting": {"rounds": 40, "lr": 0.3}},
}
NO_ENCODER = {"encoder": None}


def tickets(count, seed=0):
    random = np.random.default_rng(seed)
    topic = random.integers(2, size=count)
    words = ([*random.choice(TOPICS[index], 3), *random.choice(FILLER, 6)] for index in topic)
    return pd.DataFrame({"message": [" ".join(random.permutation(message)) for message in words], "y": topic})


def trained(entry, runs):
    prepare(
        {"d": ONE_SPLIT | entry}, {name: {"dataset": "d", "seeds": [0]} | settings for name, settings in runs.items()}
    )
    for name in runs:
        train(name)
        evaluate(name)
    compare()
    return json.loads(Path("reports/comparison.json").read_text())["d"]


def on_table(frame, runs, **entry):
    frame.to_csv("t.csv", index=False)
    return trained({"source": "t.csv", "target": "y"} | entry, runs)


def served(run, records):
    answer = TestClient(application(Served(paths.MODELS / run))).post(
        "/invocations", json={"dataframe_records": records}
    )
    return pd.DataFrame(answer.json()["predictions"])


@given(st.lists(st.text(max_size=20), min_size=1, max_size=5))
def test_a_texts_ngrams_do_not_depend_on_the_others(texts):
    rows, buckets, counts = count_ngrams(texts)
    for row, text in enumerate(texts):
        _, alone, counts_alone = count_ngrams([text])
        assert (buckets[rows == row].tolist(), counts[rows == row].tolist()) == (alone.tolist(), counts_alone.tolist())


def test_ngrams_are_counted_as_by_hand():
    _, buckets, counts = count_ngrams(["To be,  or not to BE"])
    text, words = " to be , or not to be ", ["to", "be", ",", "or", "not", "to", "be", ""]
    runs = Counter(text[start : start + size] for size in range(1, 6) for start in range(len(text) - size + 1))
    pairs = Counter([*words, *zip(["", *words], words, strict=False)])
    assert [sorted(counts[buckets >> BITS == half]) for half in (0, 1)] == [
        sorted(runs.values()),
        sorted(pairs.values()),
    ]


def test_held_out_answers_equal_a_fit_without_the_unit():
    random = np.random.default_rng(0)
    x, y, units = random.normal(size=(30, 8)), random.normal(size=(30, 2)), random.integers(20, size=30)
    weights, shifts = ridge.solve_dual(x @ x.T, y, units, 0.5)
    for unit in np.unique(units):
        held_out = units == unit
        plain = x[held_out] @ np.linalg.solve(
            x[~held_out].T @ x[~held_out] + 0.5 * np.eye(8), x[~held_out].T @ y[~held_out]
        )
        np.testing.assert_allclose((x @ x.T @ weights + shifts)[held_out], plain, atol=1e-8)


@pytest.mark.parametrize("block", [100, 7000])
@pytest.mark.parametrize("head", [NgramHead, KernelHead])
def test_no_rows_score_stems_from_its_own_target_or_a_copys(head, block, monkeypatch):
    monkeypatch.setattr(ridge, "BLOCK", block)
    monkeypatch.setattr(ridge, "PENALTIES", np.ones(1))
    random, units = np.random.default_rng(0), np.arange(600) // 2
    x = tickets(300).message.to_numpy(object) if head is NgramHead else random.normal(size=(300, 50)).astype("f")
    y = random.normal(size=(300, 1)).astype("f")[units]
    (one, held_out), (other, again) = (
        head.fit(x[units], targets, units) for targets in (y, y + np.float32(5) * (units == 7)[:, None])
    )
    assert other.scores(x[7:8])[0, 0] - one.scores(x[7:8])[0, 0] > 0.2
    np.testing.assert_allclose(again[units == 7], held_out[units == 7], atol=0.01)


def test_equal_and_nearly_equal_texts_are_copies_but_stock_phrases_are_not():
    texts = [*tickets(300).message]
    texts += [texts[0].upper() + "!", texts[1] + " ok", texts[2].replace("e", "", 1), "", "", *["no comment"] * 50]
    equal, similar = text_copies(pd.Series(texts))
    assert equal[300] == equal[0] and (similar[300:303] == similar[:3]).all()
    assert len({*equal}) == len(texts) - 1 and len({*similar}) >= len(texts) - 6


def kinds(**columns):
    examples = examples_of(noise=np.arange(400) / 7, y=[*"ab"] * 200, **columns)
    return {column.name: column.format.text for column in examples.inputs.stored.columns[1:]}


def test_prose_and_titles_are_text_but_names_and_addresses_are_not():
    random = np.random.default_rng(0)
    made_up = [
        "".join(random.choice([*"bdkmrz"], 2)).title() + "".join(random.choice([*"aiou"], 3)) for _ in range(1600)
    ]
    assert kinds(
        why=tickets(400).message,
        role=[" ".join(words) for words in random.choice(FILLER[:14], (400, 2))],
        product=[
            " ".join([*words, TOPICS[row % 2][0]]).title() for row, words in enumerate(random.choice(FILLER, (400, 3)))
        ],
        意见=["".join(letters) for letters in random.choice([*"我的卡不能用了请帮忙退款密码错误"], (400, 12))],
        who=[" ".join(made_up[row::400]) for row in range(400)],
        where=[f"{row} {' '.join(made_up[row::400][:3])}, Apt {row % 9}" for row in range(400)],
        address_line=tickets(400, 1).message,
    ) == {"why": "free", "role": "short", "product": "free", "意见": "free"}


@pytest.mark.parametrize("is_number", [False, True])
def test_a_comment_that_gives_the_target_away_is_named(workspace, is_number):
    frame, random = tickets(300).assign(note=tickets(300, 1).message, age=np.arange(300) % 47), np.random.default_rng(0)
    if is_number:
        frame = frame.assign(
            y=(price := random.integers(1000, 9000, 300)), message=frame.message + [f" for ${n:,}" for n in price]
        )
    frame.to_csv("t.csv", index=False)
    prepare({"d": {"source": "t.csv", "target": "y"}}, {"a": {"dataset": "d", "recipe": "logistic"}})
    assert [
        finding.items for finding in Store(paths.PROCESSED / "d").audit.findings if finding.kind == "value_leakage"
    ] == [["message"]]


def save_tiny_encoder(folder):
    """An untrained one."""
    import torch
    from transformers import BertConfig, BertModel, BertTokenizer

    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *TOPICS[0], *TOPICS[1], *FILLER]
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    torch.manual_seed(0)
    BertModel(BertConfig(vocab_size=len(words), max_position_embeddings=22, **sizes)).save_pretrained(folder)
    BertTokenizer(vocab={word: number for number, word in enumerate(words)}).save_pretrained(folder)
    return folder


@pytest.fixture
def encoder(workspace):
    return save_tiny_encoder("tiny")


@pytest.mark.slow
def test_text_goes_through_every_command(tracked, untimed, encoder, monkeypatch, capsys):
    import mlflow

    monkeypatch.setattr(growth, "DRAWS", 1)
    frame, passed, outputs = tickets(300), [], Encoder.outputs
    frame.loc[:2, "message"] = ["", "refund " * 40, "my Zanzibar login is locked"]
    frame.loc[3:40, "message"] += " <script>alert(1)</script>"
    frame.loc[3:40, "y"] = np.where(np.arange(38) % 2, frame.y[3:41], 1 - frame.y[3:41])
    monkeypatch.setattr(Encoder, "outputs", lambda self, texts: passed.extend(texts) or outputs(self, texts))
    blend = {"recipe": "blend", "encoder": encoder}
    runs = {
        "a": blend | {"seeds": [0, 1]},
        "b": {"recipe": "forest", "encoder": encoder, "model": {"trees": 30}},
        "c": {"recipe": "logistic"},
    }
    assert all(scores["test"] > 0.85 for scores in on_table(frame, runs, split={"folds": 2})["scores"].values())
    messages = frame.message.str.strip().tolist()  # the others are parts of some, which explain the mistakes
    assert sorted(text for text in passed if text in messages) == sorted(messages)
    assert "texts were cut to the encoder's length of 20 tokens" in capsys.readouterr().out
    for page in (Path("reports/runs/a/index.html").read_text(), dataset_page("d", Store(paths.PROCESSED / "d"))):
        assert "<script" not in page and "please" in page
    assert "&lt;script&gt;alert" in Path("reports/runs/a/index.html").read_text()
    saved = b"".join(file.read_bytes() for file in Path("models/c").iterdir()).lower()
    assert b"zanzibar" not in saved and b"refund" not in saved

    shutil.rmtree(encoder)
    new = pd.concat([tickets(30, 1), pd.DataFrame({"message": ["", "Qwxz 漢字 ψψ jjjvk"], "y": 0})], ignore_index=True)
    new.to_csv("new.csv", index=False)
    with monkeypatch.context() as offline:
        offline.setattr(socket, "getaddrinfo", None)
        passed.clear()
        predict("a", [Path("new.csv")], Path("answers.csv"), None, "utf-8")
    assert len(passed) == len(new)
    found, model = pd.read_csv("answers.csv"), steadfit.load("a")
    assert (
        (found.predicted == new.y)[:30].mean() > 0.9
        and found.unfamiliar.iloc[-1]
        and found.unfamiliar[:30].mean() < 0.2
    )
    save_mlflow_model(Path("models/a"), Path("logged"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    score("a", Path("new.csv"), Path("scored"))
    for chances in (
        *(model.predict_proba(rows)[1] for rows in (new, new.message, [*new.message], "new.csv")),
        served("a", new[["message"]].to_dict("records")).p_1,
        mlflow.pyfunc.load_model("logged").predict(new[["message"]]).p_1,
        pd.read_csv("scored/predictions.csv").p_1,
    ):
        np.testing.assert_allclose(chances, found.p_1, atol=1e-4)
    assert model.predict("a refund for the invoice please " * 20).tolist() == [0]
    assert_export_answers_alike("a", "new.csv")


@pytest.mark.slow
def test_the_comparison_counts_the_encoder_and_speaks_of_no_epochs(untracked, encoder):
    on_table(tickets(100), {"a": {"recipe": "blend", "encoder": encoder}, "b": {"recipe": "logistic"}})
    large, small = (json.loads(Path("models", run, "model.json").read_text())["parameters"] for run in "ab")
    assert large - 8000 > small > 500 and "lowered the epochs" not in Path("reports/index.html").read_text()


@pytest.mark.slow
def test_the_published_encoder_knows_words_that_training_lacked(untracked):
    on_table(tickets(200), {"a": {"recipe": "blend"}})
    assert steadfit.load("a").predict(["you billed me twice", "I forgot my username"]).tolist() == [0, 1]


@pytest.mark.slow
def test_text_and_columns_make_one_model(untracked):
    frame = tickets(500).assign(plan=np.random.default_rng(1).choice(["free", "paid"], 500))
    both = QUICK_BLEND | NO_ENCODER
    runs = {"a": both, **{name: both | {"ignore": [name], "baseline": "a"} for name in ("message", "plan")}}
    found = on_table(frame.assign(y=frame.y ^ (frame.plan == "paid")), runs)
    assert found["scores"]["a"]["test"] > 0.9 and {baseline["verdict"] for baseline in found["baselines"].values()} == {
        "worse"
    }
    assert {*pd.read_csv("reports/runs/a/importance.csv").query("low > 0")["column"]} == {"message", "plan"}


@pytest.mark.slow
def test_the_words_of_a_title_predict_a_number_for_a_new_one(tracked):
    random = np.random.default_rng(0)
    worth, words = random.normal(size=20), random.integers(20, size=(900, 2))
    frame = pd.DataFrame({"role": [*map(" ".join, np.array(FILLER)[words])], "years": random.random(900).round(3)})
    frame["y"] = worth[words].sum(1) + frame.years + random.normal(0, 0.3, 900)
    on_table(frame[:600], {"a": {"recipe": "logistic"}})
    new = frame[600:][~frame.role[600:].isin(frame.role[:600])]
    answers = steadfit.load("a").predict_interval(new)
    assert (answers.predicted - new.y).std() < 0.5 and new.y.between(answers.low, answers.high).mean() > 0.75
    tune("a", 2)
    export("a", Path("out"))
    np.testing.assert_allclose(steadfit.load("out").predict_interval(new), answers, atol=1e-4)


@pytest.mark.slow
def test_characters_carry_a_language_without_spaces(untracked):
    letters = dict(
        zip([*TOPICS[0], *TOPICS[1], *FILLER], (chr(0x4E00 + n) + chr(0x5E00 + n % 7) for n in range(99)), strict=False)
    )
    frame = tickets(200)
    frame["message"] = ["".join(map(letters.get, message.split())) for message in frame.message]
    assert on_table(frame, {"a": {"recipe": "logistic"}})["scores"]["a"]["test"] > 0.9


@pytest.mark.slow
def test_a_folder_of_text_files(untracked, tmp_path_factory):
    for folder, frame in (("mail", tickets(120)), ("new", tickets(20, 1))):
        for row, (text, topic) in frame.iterrows():
            (path := Path(folder, ["billing", "access"][topic], f"{row}.TXT")).parent.mkdir(parents=True, exist_ok=True)
            path.write_text(text.replace(" ", ",\n", 2))
    init(project := tmp_path_factory.mktemp("project"), data=Path("mail"))
    assert "sentence encoder" in (project / "params.yaml").read_text()
    assert trained({"source": "mail"}, {"a": {"recipe": "logistic"}})["scores"]["a"]["test"] > 0.9
    assert pd.read_csv("reports/runs/a/predictions.csv").example.str.fullmatch(r"\w+/\d+\.TXT").all()
    predict("a", [Path("new"), path], Path("answers.csv"), None, "utf-8")
    found = pd.read_csv("answers.csv")
    assert len(found) == 21 and (found.example.str.split("/").str[1] == found.predicted).all()
    assert steadfit.load("a").predict("new").to_dict() == dict(zip(found.example, found.predicted, strict=True))
    assert score("a", Path("new"), Path("scored")).scores["accuracy"] == 1
    path.write_bytes(b"caf\xe9")
    with pytest.raises(UserError, match=r"19\.TXT is not utf-8"):
        predict("a", [Path("new")], None, None, "utf-8")


def moles(folder, count, seed):
    """The answer is whether the colour and the site agree."""
    random = np.random.default_rng(seed)
    colour, site = random.integers(2, size=(2, count))
    Path(folder).mkdir()
    for row, channel in enumerate(colour):
        pixels = random.integers(0, 150, (8, 8, 3)) + 100 * np.eye(3)[channel]
        Image.fromarray(pixels.astype(np.uint8)).save(f"{folder}/{row}.png")
    columns = {
        "file": [f"{row}.png" for row in range(count)],
        "site": np.array(["arm", "leg"])[site],
        "hint": colour ^ site,
    }
    (frame := pd.DataFrame(columns | {"y": colour ^ site})).to_csv(f"{folder}/labels.csv", index=False)
    return frame


@pytest.mark.long
def test_images_and_columns_make_one_model(tracked, monkeypatch):
    import mlflow

    monkeypatch.setattr(backbone, "_published_weights", unpublished_weights)
    moles("moles", 300, 0)
    entry, tiny = {"source": "moles", "labels": "labels.csv", "target": "y", "keep": ["site"]}, "test_vit.r160_in1k"
    with pytest.raises(UserError, match="images beside columns, which need a frozen backbone"):
        trained(entry, {"a": {"recipe": "cnn"}})
    both = QUICK_BLEND | {"backbone": tiny}
    runs = {"a": both, **{name: both | {"ignore": [name], "baseline": "a"} for name in ("image", "site")}}
    found = trained(entry, runs | {"probe": {"recipe": "probe", "model": {"backbone": tiny}}})
    assert found["scores"]["a"]["test"] > 0.9 and {baseline["verdict"] for baseline in found["baselines"].values()} == {
        "worse"
    }
    assert found["scores"]["probe"]["test"] > 0.9

    new = moles("new", 20, 1)
    predict("a", [Path("new/labels.csv")], Path("answers.csv"), None, "utf-8")
    expected, files = pd.read_csv("answers.csv"), [Path("new", name).absolute() for name in new.file]
    assert (expected.predicted == new.y).mean() > 0.9
    assert score("a", Path("new"), Path("scored")).scores["accuracy"] > 0.9
    sent = new[["site"]].assign(image=[base64.b64encode(file.read_bytes()).decode() for file in files])
    save_mlflow_model(Path("models/a"), Path("logged"))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for chances in (
        steadfit.load("a").predict_proba(new.assign(image=files))[1],
        served("a", sent.to_dict("records")).p_1,
        mlflow.pyfunc.load_model("logged").predict(sent).p_1,
    ):
        np.testing.assert_allclose(chances, expected.p_1, atol=1e-4)
    assert len(steadfit.load("site").predict("new/labels.csv")) == 20
    assert_export_answers_alike("a", "new")
    files[3].unlink()
    predict("a", [Path("new")], Path("answers.csv"), None, "utf-8")
    assert pd.read_csv("answers.csv").predicted.isna().tolist() == [row == 3 for row in range(20)]


def test_an_image_and_a_column_both_reach_the_answer(untracked, monkeypatch):
    monkeypatch.setattr(backbone, "_published_weights", unpublished_weights)
    moles("moles", 200, 0)
    entry = {"source": "moles", "labels": "labels.csv", "target": "y", "keep": ["site"]} | ONE_SPLIT
    prepare({"d": entry}, {"a": QUICK_BLEND | {"dataset": "d", "seeds": [0], "backbone": "test_vit.r160_in1k"}})
    train("a")
    new = moles("new", 20, 1)
    assert (steadfit.load("a").predict("new/labels.csv") == new.y).mean() >= 0.85


def test_the_dataset_page_shows_the_images_beside_columns(workspace):
    moles("moles", 40, 0)
    entry = {"source": "moles", "labels": "labels.csv", "target": "y", "keep": ["site"]}
    prepare({"d": entry | ONE_SPLIT}, {"a": {"dataset": "d", "recipe": "logistic"}})
    page = dataset_page("d", Store(paths.PROCESSED / "d"))
    assert page.count('<td data-head="image"><img') == page.count('<td data-head="site">') == 8


@pytest.mark.parametrize("locale", ["en_US", "ja_JP", *map(long, ("en_GB", "ko_KR", "th_TH", "vi_VN"))])
def test_addresses_are_not_text_under_any_header(locale):
    (faker := Faker(locale)).seed_instance(0)
    addresses = [faker.address() for _ in range(400)]
    assert kinds(ship_to=addresses, location=addresses, store=[*map(str.lower, addresses)]) == {}


def test_headlines_are_text_but_links_casts_and_fixed_answers_are_not():
    (faker := Faker()).seed_instance(0)
    answers = ["Strongly agree with this", "Neither agree nor disagree", "Do not agree at all", "Agree in some ways"]
    assert kinds(
        story=tickets(400).message.str.title(),
        issue=[f"Order {row} {text}" for row, text in enumerate(tickets(400, 1).message)],
        link=[faker.uri() for _ in range(400)],
        cast=[", ".join(faker.name() for _ in range(7)) for _ in range(400)],
        question_1=np.random.default_rng(0).choice(answers, 400),
    ) == {"story": "free", "issue": "free", "question_1": ""}


@pytest.fixture
def lone_text():
    column = CategoryColumn(name="message", categories=[], format=ColumnFormat(text="free"))
    return new_reader(TableInput(columns=[column]), [column], [], [], None, "utf-8")


@pytest.mark.parametrize(
    "texts",
    [
        ["lost", "hello, where is it", "late; help", "a | b"],
        ["hi, it is lost", "hello, where is it"],
        ["lost", "late", "Urgent: it was stolen"],
        ["lost", "late", "Total"],
        ["long " * 50_000 + "end"],
    ],
)
def test_each_line_of_a_file_with_one_column_is_a_text(lone_text, texts, tmp_path):
    (path := tmp_path / "new.csv").write_text("\n".join(["message", '"one, in\nquotes"', *texts, ""]))
    for table in (read_new_file(path, lone_text.spec), read_new_text(path.read_text(), lone_text.spec)):
        assert table.cells.message.tolist() == ["one, in\nquotes", *texts]


@pytest.mark.parametrize("records", [[{"message": "lost"}], {"message": "lost"}, np.array([["lost"]]), None])
def test_records_do_not_pass_for_texts(lone_text, records):
    with pytest.raises(UserError, match="takes a list of strings"):
        lone_text.from_python(records)


@pytest.mark.slow
def test_tune_refuses_settings_that_a_texts_blend_does_not_use(tracked):
    blend = {"dataset": "d", "recipe": "blend", "seeds": [0]} | NO_ENCODER
    tickets(100).to_csv("t.csv", index=False)
    prepare({"d": ONE_SPLIT | {"source": "t.csv", "target": "y"}}, {"a": blend})
    with pytest.raises(UserError, match=r"(?s)would change nothing: .*recipe: logistic, encoder: null"):
        tune("a", 1)
