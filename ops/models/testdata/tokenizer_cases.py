"""Writes tokenizers/: small tokenizers of the kinds that are published, and checksums of what Hugging Face's
tokenizers library makes of many texts. tokenizer_test.go builds the same texts from fragments.json."""

import gzip
import json
import zlib
from pathlib import Path

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers, processors, trainers

HERE = Path(__file__).parent
ROOT = HERE / "tokenizers"
BOOK = gzip.decompress((HERE / "../../dataset/embedded/opticks.txt.gz").read_bytes())
BLOCK = 100
LLAMA3 = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}|"
    r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
)


def texts(count):
    """Each is up to 15 parts: a fragment, a run of the book's words, or any character below U+0800."""
    fragments, words, state = json.loads((ROOT / "fragments.json").read_text()), BOOK.split(b" "), 1

    def draw(n):
        nonlocal state
        state = state * 48271 % (2**31 - 1)
        return state % n

    def part():
        kind = draw(8)
        if kind < 5:
            return fragments[draw(len(fragments))]
        if kind < 7:
            return b" ".join(words[(start := draw(len(words) - 6)) : start + 6]).decode()
        return chr(draw(0x800))

    return ["".join(part() for _ in range(draw(16))) for _ in range(count)]


def checksums(tokenizer, count):
    """One for each block of texts, over the tokens and the text that they decode to."""
    lines = []
    for text in texts(count):
        ids = tokenizer.encode(text).ids
        lines.append(f"[{' '.join(map(str, ids))}] {tokenizer.decode(ids, skip_special_tokens=False)}\n")
    return [zlib.crc32("".join(lines[i : i + BLOCK]).encode()) for i in range(0, count, BLOCK)]


def trained(model, splitter, normalizer=None, special=("<s>", "</s>", "<unk>"), alphabet=(), size=400):
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    trainer = trainers.BpeTrainer(
        vocab_size=size, special_tokens=list(special), initial_alphabet=list(alphabet), show_progress=False
    )
    tokenizer.train_from_iterator([BOOK[:20000].decode(), *texts(300)[:40]], trainer)
    return tokenizer


def byte_level(splitter, normalizer=None, **options):
    tokenizer = trained(models.BPE(**options), splitter, normalizer, alphabet=pre_tokenizers.ByteLevel.alphabet())
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def sentence_piece(splitter, normalizer, fallback):
    tokenizer = trained(models.BPE(), pre_tokenizers.Metaspace(), size=300)
    d = json.loads(tokenizer.to_str())
    d["model"] |= {"unk_token": "<unk>", "fuse_unk": True, "byte_fallback": fallback}
    for b in range(256 if fallback else 0):
        d["model"]["vocab"][f"<0x{b:02X}>"] = len(d["model"]["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(d))
    tokenizer.pre_tokenizer, tokenizer.normalizer = splitter, normalizer
    spaces = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(spaces)
    return tokenizer


def small_tokenizers():
    plain, words = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False), pre_tokenizers.ByteLevel
    split = pre_tokenizers.Sequence([pre_tokenizers.Split(Regex(LLAMA3), "isolated"), plain])
    llama3 = byte_level(split, normalizers.NFC(), ignore_merges=True)
    llama3.post_processor = processors.TemplateProcessing("<s> $A </s>", special_tokens=[("<s>", 0), ("</s>", 1)])
    llama3.add_tokens(
        [AddedToken("<|im_end|>", lstrip=True, rstrip=True), AddedToken("the", single_word=True), "<|", "한국어"]
    )
    marks = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    return {
        "llama3": llama3,
        "digits": byte_level(pre_tokenizers.Sequence([pre_tokenizers.Digits(True), words(add_prefix_space=True)])),
        "gpt2": byte_level(words(add_prefix_space=False)),
        "llama2": sentence_piece(None, marks, True),
        "mistral": sentence_piece(pre_tokenizers.Metaspace(prepend_scheme="first", split=False), None, True),
        "metaspace": sentence_piece(pre_tokenizers.Metaspace(), normalizers.NFKC(), False),
    }


def main():
    sums = {}
    for name, tokenizer in small_tokenizers().items():
        if name == "gpt2":  # in the files that came before tokenizer.json
            (ROOT / name).mkdir(exist_ok=True)
            tokenizer.model.save(str(ROOT / name))
            added = {i: {"content": t.content} for i, t in tokenizer.get_added_tokens_decoder().items()}
            settings = {"eos_token": {"content": "</s>"}, "added_tokens_decoder": added}
            (ROOT / name / "tokenizer_config.json").write_text(json.dumps(settings) + "\n")
        else:
            name += ".json"
            tokenizer.save(str(ROOT / name), pretty=False)
        sums[name] = checksums(tokenizer, 1000)
    (ROOT / "checksums.json").write_text(json.dumps(sums) + "\n")


if __name__ == "__main__":
    main()
