from pathlib import Path

import dataloader


def test_jobs_keep_their_source_names_when_the_catalog_is_lost(write):
    def name(folder):
        file = write(f"{folder}/orders.csv", f"id,title\n1,{folder}\n")
        return dataloader.load(source_file=file, map_id="id").source_name

    first, second = name("north"), name("south")
    for file in Path("meta").glob("state.db*"):
        if file.is_file():
            file.unlink()

    assert name("west") not in (first, second)
    assert (name("south"), name("north")) == (second, first)


def test_a_token_given_as_the_user_of_an_address_is_not_stored(api):
    url = api.url.replace("://", "://made-up-token-123@") + "/page"
    dataloader.load(source_type="http", source_url=url, json_record_path="objects")
    stored = b"".join(file.read_bytes() for file in Path("meta").rglob("*") if file.is_file())
    assert b"made-up-token" not in stored
