"""Tiny random models that `transformers` builds and saves. It is the oracle for what they give."""

import io
import json

import sentencepiece
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEXT = (
    "Zero one two, three four five. Six seven eight nine? Oh, go left and right, up or down! "
    "Yes no stop start turn on off the light's back forward: quick jumping vexed wizard."
)
KINDS = {"tdt": "ParakeetForTDT", "rnnt": "ParakeetForRNNT", "ctc": "ParakeetForCTC"}


def word_pieces():
    """A sentencepiece model, and the same in the form that NVIDIA's are published in."""
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT, TEXT.lower()]),
        model_writer=model,
        model_type="bpe",
        vocab_size=110,
        character_coverage=1.0,
        bos_id=-1,
        eos_id=-1,
        minloglevel=2,
    )
    original = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    ids = {original.id_to_piece(n): n for n in range(len(original))}
    splits = ((piece[:n], piece[n:]) for piece in ids for n in range(1, len(piece)))
    merges = [pair for pair in splits if pair[0] in ids and pair[1] in ids]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>"))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    tokenizer.add_special_tokens(["<unk>", "<blank>"])
    return original, tokenizer


def save_parakeet(kind, folder):
    """Returns the model, its feature extractor and its tokenizer."""
    torch.manual_seed(1)
    tokenizer, is_ctc = word_pieces()[1], kind == "ctc"
    size, bins = tokenizer.get_vocab_size(), 80 if is_ctc else 128
    encoder = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 48,
        "subsampling_conv_channels": 4,
        "num_mel_bins": bins,
        **dict.fromkeys(("attention_bias", "convolution_bias", "scale_input"), is_ctc),
    }
    head = {"blank_token_id": size - 1, "decoder_hidden_size": 16, "pad_token_id": 0}
    network = getattr(transformers, KINDS[kind])
    model = network(
        network.config_class(
            encoder_config=encoder,
            vocab_size=size,
            **({"pad_token_id": size - 1} if is_ctc else head),
        )
    ).eval()
    with torch.no_grad():
        for name, values in model.state_dict().items():
            if "running_var" in name or ("norm" in name and name.endswith("weight")):
                values.uniform_(0.5, 1.5)
            elif values.is_floating_point():
                values.normal_(std=1.5 * values[0].numel() ** -0.5 if values.ndim > 1 else 0.1)
        logits = model.ctc_head if is_ctc else model.joint.head
        logits.bias[size - 1] += 4 if kind == "rnnt" else 2
        logits.bias[0] = -50  # we never write <unk>
    if not is_ctc:
        model.generation_config.decoder_start_token_id = size - 1
        model.generation_config.suppress_tokens = list(range(size, len(logits.bias))) or None
    extractor = transformers.ParakeetFeatureExtractor(feature_size=bins)
    model.save_pretrained(folder)
    extractor.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "README.md").write_text("---\nlicense: cc-by-4.0\n---\n")
    return model, extractor, tokenizer


def save_wav2vec2(folder):
    """Its blank is not its first token. Returns the model and its processor."""
    torch.manual_seed(0)
    tokens = [*"ABCDEFGHIJKLMNOPQRSTUVWXYZ'|", "[UNK]", "[PAD]"]
    config = transformers.Wav2Vec2Config(
        hidden_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        intermediate_size=16,
        conv_dim=(8,) * 7,
        num_conv_pos_embeddings=4,
        num_conv_pos_embedding_groups=2,
        vocab_size=len(tokens) + 2,
        pad_token_id=len(tokens) - 1,
    )
    model = transformers.Wav2Vec2ForCTC(config).eval()
    with torch.no_grad():
        model.lm_head.bias[[-4, -2, -1]] = -50
        model.lm_head.bias[tokens.index("|")] = 0.1
    (folder / "vocab.json").write_text(json.dumps({t: n for n, t in enumerate(tokens)}))
    processor = transformers.Wav2Vec2Processor(
        transformers.Wav2Vec2FeatureExtractor(),
        transformers.Wav2Vec2CTCTokenizer(
            str(folder / "vocab.json"), unk_token="[UNK]", pad_token="[PAD]"
        ),
    )
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return model, processor
