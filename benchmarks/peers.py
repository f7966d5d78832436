"""The other classifiers, each from Python strings to labels by the fastest route found."""

import re
import tempfile
from pathlib import Path

_IDEOGRAPH = re.compile("([\u3400-\u9fff])")


def one_line(texts):
    """The least that fastText and Vowpal Wabbit need: one lower-case line, cut as hdstream cuts, ideographs apart."""
    lines = [text[:4096].lower().replace("\n", " ") for text in texts]
    return [_IDEOGRAPH.sub(r" \1 ", line) for line in lines] if _IDEOGRAPH.search("".join(lines[:20])) else lines


class FastText:
    def __init__(self, dimension, epochs=5):
        self.options = {"dim": dimension, "epoch": epochs, "wordNgrams": 2, "lr": 0.8, "bucket": 500_000}

    def fit(self, texts, labels):
        import fasttext

        self.names = {f"__label__{number}": label for number, label in enumerate(sorted(set(labels)))}
        marks = {label: mark for mark, label in self.names.items()}
        with tempfile.TemporaryDirectory() as folder:
            lines = (f"{marks[label]} {line}\n" for line, label in zip(one_line(texts), labels, strict=True))
            Path(folder, "train").write_text("".join(lines))
            self.model = fasttext.train_supervised(f"{folder}/train", thread=1, verbose=0, **self.options)
        return self

    def save(self, path):
        self.model.save_model(str(path))

    def load(self, path, labels):
        import fasttext

        self.names = {f"__label__{number}": label for number, label in enumerate(labels)}
        self.model = fasttext.load_model(str(path))
        return self

    def classify(self, texts):
        marks, confidences = self.model.predict(one_line(texts))
        return [self.names[mark] for (mark,) in marks], confidences

    def predict(self, texts):
        return self.classify(texts)[0]


class VowpalWabbit:
    def __init__(self, labels, options=""):
        import vowpalwabbit

        self.names = sorted(set(labels))
        self.model = vowpalwabbit.Workspace(f"--oaa {len(self.names)} --ngram 2 -b 22 --quiet {options}")

    def fit(self, texts, labels):
        for line, label in zip(self._lines(texts), labels, strict=True):
            self.model.learn(f"{self.names.index(label) + 1} {line}")
        return self

    def save(self, path):
        self.model.save(str(path))

    def classify(self, texts):
        """Its probabilities would be slower, so it is let off with a constant."""
        return self.predict(texts), [(1.0,)] * len(texts)

    def predict(self, texts):
        return [self.names[self.model.predict(line) - 1] for line in self._lines(texts)]

    def _lines(self, texts):
        return ["| " + line.replace(":", " ").replace("|", " ") for line in one_line(texts)]


def svm():
    from sklearn.feature_extraction.text import TfidfVectorizer
    from sklearn.pipeline import make_pipeline, make_union
    from sklearn.preprocessing import FunctionTransformer
    from sklearn.svm import LinearSVC

    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    characters = TfidfVectorizer(analyzer="char_wb", ngram_range=(2, 5), sublinear_tf=True)
    cut = FunctionTransformer(lambda texts: [text[:4096] for text in texts])
    return make_pipeline(cut, make_union(words, characters), LinearSVC())


def river_learn(texts, labels):
    from river import feature_extraction, naive_bayes

    words, model = feature_extraction.BagOfWords(ngram_range=(1, 2)), naive_bayes.MultinomialNB()
    for text, label in zip(texts, labels, strict=True):
        model.learn_one(words.transform_one(text[:4096]), label)


class Torchhd:
    """OnlineHD on MAP vectors: a text is the bundle of its words and of its bound word pairs."""

    def __init__(self, device, dimension=10_000):
        self.device, self.dimension = device, dimension

    def fit(self, texts, labels, epochs=3):
        import torch
        import torchhd

        self.names = sorted(set(labels))
        self.numbers = {word: at + 1 for at, word in enumerate(sorted({*self._words(" ".join(texts))}))}
        self.atoms = torchhd.embeddings.Random(len(self.numbers) + 1, self.dimension, padding_idx=0).to(self.device)
        self.model = torchhd.models.Centroid(self.dimension, len(self.names)).to(self.device)
        vectors = torch.cat([self._encode(texts[at : at + 16]) for at in range(0, len(texts), 16)])
        targets = torch.tensor([self.names.index(label) for label in labels], device=self.device)
        for _ in range(epochs):
            for part, wanted in zip(vectors.split(16), targets.split(16), strict=True):
                self.model.add_online(part, wanted)
        self.model.normalize()
        return self

    def predict(self, texts, batch):
        """Sorted by length, so that little is spent on padding."""
        import torch

        order = sorted(range(len(texts)), key=lambda at: len(texts[at]))
        parts = ([texts[at] for at in order[start : start + batch]] for start in range(0, len(texts), batch))
        best = torch.cat([self.model(self._encode(part), dot=True).argmax(1) for part in parts]).tolist()
        return [self.names[number] for _, number in sorted(zip(order, best, strict=True))]

    def _words(self, text):
        return re.findall(r"\w+", text.lower())

    def _encode(self, texts):
        import torch
        import torchhd

        rows = [[self.numbers.get(word, 0) for word in self._words(text)] for text in texts]
        width = max(2, *map(len, rows))
        with torch.no_grad():
            atoms = self.atoms(torch.tensor([each + [0] * (width - len(each)) for each in rows], device=self.device))
            return torchhd.multiset(atoms) + torchhd.ngrams(atoms, 2)
