"""Finds a word's other forms among the words that the index holds.

The index keeps words as they are written. So any store can be searched in any language, and a
new version of the stemmer needs no new index.
"""

from __future__ import annotations

import re
import sqlite3
from collections.abc import Iterator, Sequence
from dataclasses import replace

import Stemmer

from dataloader.errors import ConfigError, suggestion
from dataloader.search.query import Term

NO_LANGUAGE = "none"
LANGUAGES = [*Stemmer.algorithms(), NO_LANGUAGE]

_SHORTEST_WORD = 3
_MOST_FORMS = 100
_ENGLISH_STOP_WORDS = """
a about an and any are as at be been being but by can could did do does for from had has have how
i if in into is it its me my of on or our should so some such than that the their them then there
these they this those to was we were what when where which who whom why will with would you your
"""


class Language:
    def __init__(self, name: str) -> None:
        """`name` is one of LANGUAGES, or its ISO 639 code."""
        name = name.strip().lower()
        try:
            self._stemmer = None if name == NO_LANGUAGE else Stemmer.Stemmer(name, 0)
        except (KeyError, ValueError):
            raise ConfigError(
                f"There is no language '{name}'.{suggestion(name, LANGUAGES)} "
                f"The languages are: {', '.join(LANGUAGES)}."
            ) from None
        is_english = name in ("english", "en", "eng", "porter")
        self._stop_words = set(_ENGLISH_STOP_WORDS.split() if is_english else ())

    def with_forms(self, db: sqlite3.Connection, term: Term) -> Term:
        """The term with its other forms, if it is one word outside quotes."""
        word = term.words[0]
        if not self._stemmer or not term.is_bare_word or word in self._stop_words:
            return term
        if len(word) < _SHORTEST_WORD or re.search("[0-9]", word):
            return term
        stem = self._stemmer.stemWord(word)
        # Forms may differ in the stem's last letter: happy and happiness, hope and hoping.
        start = stem[:-1] if len(stem) > _SHORTEST_WORD or stem[2:] in ("e", "i") else stem
        others = [one for one in _words_from(db, start) if one != word] if len(start) > 1 else []
        stems = self._stemmer.stemWords(others)
        forms = [one for one, its_stem in zip(others, stems, strict=True) if its_stem == stem]
        return replace(term, forms=tuple(sorted(forms, key=len)[:_MOST_FORMS]))

    def without_stop_words(self, terms: Sequence[Term]) -> Sequence[Term]:
        """The terms but for words like `the`, unless there are no others."""
        kept = [one for one in terms if not (one.is_bare_word and one.words[0] in self._stop_words)]
        return kept or terms


def _words_from(db: sqlite3.Connection, start: str) -> Iterator[str]:
    """The indexed words that begin so. Codes with digits are skipped, as there may be millions."""
    query = "SELECT term FROM vocabulary WHERE term >= ? AND term <= ?"
    lowest: str | None = start
    while lowest:
        words, lowest = db.execute(query, (lowest, start + "\U0010ffff")), None
        for (word,) in words:
            if digit := re.search("[0-9]", word):
                lowest = word[: digit.start()] + "a"
                break
            yield word
