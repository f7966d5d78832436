"""Turns a user's texts into n-grams, as a model's settings say: cleaning, stop words, stemming and the sizes."""

from collections.abc import Sequence

from hdstream.errors import ConfigError
from hdstream.formats.redaction import redact
from hdstream.model.encoding.cards import CARDS_ALONE, rows_with_cards
from hdstream.model.encoding.characters import character_table
from hdstream.model.encoding.ngrams import NGrams, find_ngrams, size_bits
from hdstream.model.encoding.tokens import check_texts, pack, spell, to_utf8
from hdstream.model.settings import Settings

_TEXTS_PER_CALL = 1024


class Encoder:
    """Cleans texts and finds their n-grams, by one model's settings."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._table = settings, character_table(bool(settings.fold))
        self._redacted = settings.redact or ()
        base = (0,) if (settings.algebra, settings.rule) == ("block", "confidence") else ()
        self._sizes = size_bits(settings.word_ngrams + base), size_bits(settings.char_ngrams)
        self._detailed = settings.algebra != "block"
        self._stop_words = (
            {tokens[0] for tokens in spell(to_utf8(settings.stop_words), self._table) if len(tokens) == 1}
            if settings.stop_words
            else set()
        )
        self._rewrites = bool(settings.stop_words or settings.stemmer)
        if settings.stemmer:
            import Stemmer

            if settings.stemmer not in Stemmer.algorithms():
                raise ConfigError(
                    f"there is no stemmer {settings.stemmer!r}; choose from {', '.join(Stemmer.algorithms())}"
                )

    def clean(self, texts: Sequence[str]) -> Sequence[str]:
        """Returns the texts without HTML, quoted replies and personal data, where the settings ask for that.

        A text is cleaned once, as it enters: the memory and the journal hold cleaned texts.
        """
        texts = self.clean_for_ngrams(texts)
        if self._redacted != CARDS_ALONE:
            return texts
        cleaned = list(texts)
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            for row in rows_with_cards(*pack(to_utf8(texts[start : start + _TEXTS_PER_CALL]))):
                cleaned[start + row] = redact(texts[start + row], CARDS_ALONE)
        return cleaned

    def clean_for_ngrams(self, texts: Sequence[str]) -> Sequence[str]:
        """Does as much of `clean` as `ngrams` needs. Cards alone are left to `ngrams`, which finds them faster."""
        html, quotes = self._settings.strip_html, self._settings.strip_quotes
        if html or quotes:
            from hdstream.formats.cleaning import clean

            check_texts(texts)
            texts = [clean(text, html=html, quotes=quotes) for text in texts]
        if self._redacted and self._redacted != CARDS_ALONE:
            check_texts(texts)
            texts = [redact(text, self._redacted) for text in texts]
        return texts

    def identify(self, texts: Sequence[str]) -> list[tuple[int, bytes]]:
        """Returns each cleaned text's key, paired with as much of its UTF-8 as the encoder reads."""
        identified: list[tuple[int, bytes]] = []
        for start in range(0, len(texts), _TEXTS_PER_CALL):
            data = to_utf8(texts[start : start + _TEXTS_PER_CALL])
            found = find_ngrams(*pack(data), self._table, 0, 0)
            cut = (text[:size] for text, size in zip(data, found.bytes_read.tolist(), strict=True))
            identified += zip(found.keys.tolist(), cut, strict=True)
        return identified

    def keys(self, texts: Sequence[str]) -> list[int]:
        """Returns a key for each text as it enters. Keys are equal for the texts that the model takes for the same."""
        return [key for key, _ in self.identify(self.clean(texts))]

    def ngrams(self, texts: Sequence[bytes], detailed: bool = False) -> NGrams:
        """Returns the n-grams of cleaned UTF-8 texts. `detailed` asks for `NGrams.details` in any algebra."""
        packed, table = pack(texts), self._table
        if self._redacted == CARDS_ALONE and (rows := rows_with_cards(*packed)):
            texts = list(texts)
            for row in rows:
                texts[row] = redact(texts[row].decode(), CARDS_ALONE).encode()
            packed = pack(texts)
        if not self._rewrites:
            return find_ngrams(*packed, table, *self._sizes, detailed or self._detailed)
        rewritten = [" ".join(tokens).encode() for tokens in self.tokens(texts)]
        # "I can" and "I cannot" stay two examples, whatever the stop words.
        keys = find_ngrams(*packed, table, 0, 0).keys
        return find_ngrams(*pack(rewritten), table, *self._sizes, detailed or self._detailed)._replace(keys=keys)

    def tokens(self, texts: Sequence[bytes]) -> list[list[str]]:
        """Returns the tokens that each text's n-grams are made of: normalised, without stop words, and stemmed."""
        spelt = [[token for token in tokens if token not in self._stop_words] for tokens in spell(texts, self._table)]
        if not self._settings.stemmer:
            return spelt
        import Stemmer

        stemmer = Stemmer.Stemmer(self._settings.stemmer)  # each call makes its own, since threads cannot share one
        return [
            [stem or token for stem, token in zip(stemmer.stemWords(tokens), tokens, strict=True)] for tokens in spelt
        ]
