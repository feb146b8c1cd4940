"""Addresses and phone numbers inside cells reach nothing that is stored or shown."""

import re
import uuid
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from faker import Faker
from hypothesis import given
from hypothesis import strategies as st
from projects import contents, prepare
from test_text import FILLER, on_table, tickets

import steadfit
from steadfit import paths
from steadfit.data.store import Store
from steadfit.inputs.text.contacts import blot_contacts, mask_contacts
from steadfit.report.dataset_page import write_dataset_page


@pytest.mark.parametrize(
    ("text", "masked"),
    [
        ("Write to jo.o'neil+x@mail.example.co.uk.", "Write to [email]."),
        ("请联系kim@example.org谢谢", "请联系[email]谢谢"),
        ("kim (at) example.org", "[email]"),
        ("Tel.0171/2345678, or +49 (0) 30 1234-567", "Tel.[number], or [number]"),
        ("on 15/01/2024 555-0142", "on 15/01/2024 [number]"),
        ("10 DOWNING ST, 123 main st, 12  McDonald Lane, 500 N. Lamar Pkwy", ", ".join(["[address]"] * 4)),
        ("berliner straße 12; Hauptstr.12; Keizersgracht 123; calle mayor 5; PO Box 12", "; ".join(["[address]"] * 5)),
        ("kim@example.org-2024", "[email]-2024"),
        ("card 4111 1111 1111 1111 was refused", "card [number] was refused"),
        ("at 221B Baker Street, or Hauptstraße 12a, or 3 rue de la Paix", "at [address], or [address], or [address]"),
    ],
)
def test_contacts_are_masked(text, masked):
    assert mask_contacts(text) == masked


@pytest.mark.parametrize(
    "text",
    [
        "since 2024-01-15 10:30, or 15.01.2024",
        "it cost $1,250,000 or 1250000 in 2019-2023, and 1000-2000 to move",
        "a 3 hour drive for a 2 TB Hard Drive, sent via email 3 times",
        "Peugeot 308 2019 120000 km, RTX 3060 2021, the 2023 Supreme Court, durchweg 5 Sterne",
        "E11.9 250.00 401.9, BP 120/80 130/85, from 01.03.24 14.03.24",
        "sold 5@3.50 to @someone, order 48213",
    ],
)
def test_dates_amounts_and_ordinary_words_are_not(text):
    assert mask_contacts(text) == text


@pytest.mark.parametrize("locale", ["en_US", "en_GB", "de_DE", "fr_FR", "es_ES", "pt_BR", "ja_JP", "zh_CN", "en_IN"])
def test_the_phone_numbers_of_many_countries_are_masked(locale):
    faker = Faker(locale)
    faker.seed_instance(0)
    for _ in range(100):
        number, email = faker.phone_number().partition("x")[0], faker.email()
        assert mask_contacts(f"call {number} or {email} now") == "call [number] or [email] now", number


@given(st.text("ab @.+-(19 0", max_size=40))
def test_blotting_keeps_every_place_and_masking_leaves_nothing_to_mask(text):
    assert len(blot_contacts(text)) == len(text)
    masked = mask_contacts(text)
    assert mask_contacts(masked) == masked


def everything_in(*folders):
    """As text, with the cells of Parquet files."""
    files = {f"{folder}/{name}": data for folder in folders for name, data in contents(Path(folder)).items()}
    for name, data in files.items():
        if name.endswith(".parquet"):
            yield name, pd.read_parquet(name).to_csv()
        elif "/code/steadfit/" not in name:
            yield name, data.decode(errors="replace")


def test_no_stored_or_shown_file_holds_one(tracked, command):
    random, frame = np.random.default_rng(0), tickets(400)
    frame["role"] = [" ".join(words) for words in random.choice(FILLER[:14], (400, 2))]
    frame["plan"] = random.choice(["Depot 1", "Depot 2", "Depot 3"], 400)
    frame["ticket_id"] = [f"T{row}" for row in range(400)]
    frame.loc[::15, ["role", "plan"]] = ["ask zed@example.org", "ring 020 7946 0123"]
    frame.loc[1::15, "ticket_id"] = [f"zed{row}@example.org" for row in range(27)]
    frame.loc[2::15, "ticket_id"] = [f"020 7946 1{row:03}" for row in range(27)]
    frame.loc[3::15, "plan"] = "12 Zedmoor Road"
    frame.loc[::3, "message"] += [f" zed{row}@example.org or 020 7946 0{row:03}, 12 Zedmoor Road" for row in range(134)]
    frame.loc[::9, "y"] = 1 - frame["y"]  # mistakes are what the pages show
    assert on_table(frame, {"a": {"recipe": "logistic"}})["scores"]["a"]["test"] > 0.8
    write_dataset_page("d")
    frame.head(30).to_csv("new.csv", index=False)
    printed = command("sync") + command("explain", "a", "new.csv", "--out", "out/why")
    printed += command("score", "a", "new.csv", "--out", "out/score") + command("export", "a", "--out", "out/export")
    for name in ("why/reasons.csv", "score/predictions.csv"):  # these answer the user's own rows, by their identifiers
        Path("out", name).unlink()
    files = dict(everything_in("data", "models", "reports", "mlruns", "out"), printed=printed)
    assert [name for name, text in files.items() if re.search(r"zed\d*@|Zedmoor|020 7946", text)] == []
    assert "[email]" in files["reports/datasets/d/index.html"] and "[number]" in files["out/why/index.html"]

    assert "in 134 of the 400 cells" in files["data/processed/d/audit.json"]

    model, rows = steadfit.load("a"), frame.head(20)
    others = rows.assign(message=rows["message"].str.replace("zed", "amy").str.replace("7946", "7000"))
    pd.testing.assert_frame_equal(model.predict_proba(rows), model.predict_proba(others))


def test_codes_common_places_and_verbatim_texts_stay(workspace):
    random, frame = np.random.default_rng(0), tickets(300)
    frame["message"] += " part 4006381333931"
    frame["branch"] = random.choice(["North", "South", "Airport", "200 Market Street"], 300)
    frame["item"] = random.choice(["12", "7", "903", "4006381333931"], 300, p=[0.3, 0.3, 0.35, 0.05])
    frame["order_id"] = [str(uuid.UUID(bytes=random.bytes(16))) for _ in range(300)]
    frame.to_csv("t.csv", index=False)
    entry = {"source": "t.csv", "target": "y", "types": {"message": "verbatim", "item": "category"}}
    prepare({"d": entry}, {"a": {"dataset": "d", "recipe": "logistic"}})
    assert Store(paths.PROCESSED / "d").cells.to_dict("list") == frame.drop(columns="y").to_dict("list")
