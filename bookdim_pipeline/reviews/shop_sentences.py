"""Removes English sentences about delivery, price, format and the seller from reviews.

A sentence scores 2 for a phrase or a word that is specific to a purchase, and 1 for an ambiguous
word such as "cover". Pronouns and words about the book's content lower the score.
"""

import re
from itertools import chain, compress, repeat

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

MIN_SCORE = 2
PHRASE_SCORE = 2
WORDS_PER_POINT = 12  # a longer sentence needs a higher score, because it says other things too

_DEGREE = r"(?:(?:very|really|so|too|super|extremely|a|an|the|such|quite|pretty|way|bit|little) )*"
_QUALITY = (
    "(?:good|great|excellent|perfect|mint|new|fine|decent|nice|pristine|acceptable|poor|bad"
    "|terrible|horrible|awful|better|worse|amazing|awesome|fantastic|wonderful)"
)
_FORMAT = (
    "(?:kindle|nook|kobo|audio|audible|e-?book|digital|electronic|paperback|hard ?cover|hardback"
    "|soft ?cover|print|printed|physical|mass[- ]market|leather[- ]?bound|pdf|epub)"
)
_PHRASES_BY_SUBJECT = {
    "delivery": [
        rf"(?:arrived|came|delivered|shipped|received(?: it)?|got here|showed up|turned up) {_DEGREE}"
        r"(?:on time|in time for|quick(?:ly|er)?|fast(?:er)?|prompt(?:ly)?|damaged|safely|in a timely"
        r"|(?:earlier|sooner|later) than|(?:\w+ )?(?:days?|weeks?) (?:early|late)|on schedule|as (?:scheduled|promised))",
        r"(?:fast|quick|prompt|speedy|timely|free|slow|late|next[- ]day) (?:shipping|shipment|postage|dispatch|service)",
        r"(?:fast|quick|prompt|speedy|timely|free|late|next[- ]day|on[- ]time) delivery",
        r"(?:shipping|shipment|packaging|postage) (?:was|were|is|took|time)",
        r"(?:book|order|package|parcel|item|copy|product)s? (?:\w+ )?(?:arrived|was delivered|was shipped)",
        r"(?:well|poorly|nicely|badly|carefully|securely) (?:packaged|packed)|bubble wrap|tracking number",
        r"(?:it|to) (?:got|get) here|(?:it|to) (?:reached|reach) me|(?:weeks?|days|months?) (?:for it )?to (?:arrive|ship)",
        r"lost in the (?:mail|post)|timely (?:manner|fashion)",
    ],
    "condition": [
        rf"(?:in|was) {_DEGREE}{_QUALITY} (?:used )?(?:condition|shape)|{_QUALITY} condition|(?:is|was|as|looks?) like new",
        r"different cover|cover (?:is|was) different|(?:looks?|looked|like) brand new",
        r"as (?:described|advertised|pictured|listed)|(?:used|second[- ]?hand|ex-library|damaged) (?:book|copy)",
        r"pages? (?:\w+ ){0,3}(?:missing|torn|ripped|stained|upside down|f[ae]ll(?:ing)? out|stuck together)",
        r"(?:missing|torn|ripped|loose|blank|yellowed) pages|dust ?(?:jacket|cover)|water damage",
    ],
    "price": [
        r"(?:good|great|excellent|nice|decent|better|fair|reasonable|low|cheap|bargain|sale|affordable) price|over-?priced",
        r"(?:reasonably|well|fairly) priced|value for (?:the )?money|on sale|daily deal|sale alert",
        r"(?:wast(?:e|ed|ing)|save|worth) (?:of |my |your |the |any |every )*(?:time (?:and|or) (?:my |your )?)?(?:money|price|penny|cent)",
        r"money back|money well spent|money's worth|half (?:the )?price|price (?:to )?drop(?:ped)?|gift card|full price|(?:for|at) (?:the|this|that) price",
        r"too expensive|(?:i|we) (?:only )?paid",
    ],
    "format": [
        rf"{_FORMAT} (?:edition|version|format|copy|copies|book)s?|audio-?books?|e-?reader",
        r"(?:on|for|to|via) (?:my |the |a )?(?:kindle|nook|kobo|ipad|audible|audio|cd)",
        rf"(?:print|font|type ?face|lettering)(?: size)? (?:is|was) {_DEGREE}(?:small|tiny|large|big|faint|blurry|bad|clear)",
        r"(?:small|tiny|large|larger|smaller|microscopic) (?:print|font|type ?face)|font size",
        r"(?:paper|print|printing|binding|sound|audio) quality|print[- ]on[- ]demand|box(?:ed)? set",
        r"hard cover|e-book|(?:the|book) binding|quality of the (?:book|print|paper)",
    ],
    "seller": [
        r"customer service|(?:this|from the|from this|from) (?:seller|vendor)",
        r"thanks?(?: you)?,? (?:to )?(?:amazon|seller)|(?:from|through|via) amazon",
        rf"(?:my|this|{_QUALITY}) (?:purchase|seller|vendor|transaction)|(?:my|the) order (?:was|came|arrived)|(?:my|with the) order",
        r"(?:buy|order) (?:from \w+ )?again",
        r"(?:bought|purchased|ordered|got) (?:\w+ ){0,3}(?:as|for) an? (?:\w+ )?(?:gift|present)",
        r"(?:i|we) (?:pre-?ordered|ordered)|(?:return(?:ed|ing)?|sen[dt](?:ing)?) (?:it|this|the book) (?:back|for|because)",
    ],
}
_PHRASE = rf"\b(?:{'|'.join(chain.from_iterable(_PHRASES_BY_SUBJECT.values()))})\b|[$£€]\d\d?\.\d\d|\b\d\dp\b"
_SPECIFIC_VOCABULARY = """
    courier couriers mailman postman mailbox letterbox postage usps fedex dhl shipment shipped
    dispatched packaging carton shrinkwrap slipcase unboxing doorstep backorder backordered
    preorder preordered reorder reordered seller vendor bookseller retailer ebay abebooks
    thriftbooks walmart invoice receipt checkout refund refunded refunds warranty coupon voucher
    discounted clearance affordable inexpensive overcharged pricey priced pricing dollars bucks
    euros quid subscription kindle paperwhite kobo ereader epub ebook ebooks paperback hardcover
    hardback softcover audiobook cd cds cassette cassettes mp3 discs font fonts typeface
    typesetting misprint misprinted misprints formatting scanned ocr counterfeit sticker
    stickers crease creased creases dented scuffed scuffs musty mildew moldy smudged smudges
    secondhand purchase"""
_AMBIGUOUS_VOCABULARY = """
    arrived arrive arrival delivery delivered shipping ship ships sent posted dispatch parcel
    package packaged wrapped wrap unwrapped box mail mailed received tracking customs promptly
    speedy address estimated condition damaged damage torn ripped tear bent dent crushed
    scratched scratches stain stained stains soaked smells smelled smell odor highlighting
    scribbled markings flimsy sturdy worn brand remainder price prices cost costs expensive
    cheap cheaper bargain discount sale steal paid charge charged charging pounds credit fee
    replacement exchange amazon prime bookshop bookstore shop shopping store service customer
    contacted listing listed item product ordered ordering purchased purchasing bought buy
    buying returned gift nook tablet phone app sync audible audio recording abridged digital
    download downloaded file edition copy reprint format formatted typos proofread print printed
    printing ink margins binding bound spine glue paper cover jacket pages edges corners leather
    photo pictured narration narrated listened quality money sellers vendors envelope mailer
    overpriced transaction cents disc postal highlighter underlining merchant"""
_CONTENT_VOCABULARY = """
    character characters protagonist hero heroine villain plot story stories storyline tale
    ending twist twists prose writing theme themes author argues explains shows describes
    government economy economic economics society million billion consumers business people"""
_PRONOUNS = ("he", "she", "his", "her", "him", "their", "who")
_SCORE_BY_SHOP_WORD = dict.fromkeys(_AMBIGUOUS_VOCABULARY.split(), 1) | dict.fromkeys(
    _SPECIFIC_VOCABULARY.split(), 2
)
_SCORE_BY_WORD = (
    _SCORE_BY_SHOP_WORD
    | dict.fromkeys(_PRONOUNS, -1)
    | dict.fromkeys(_CONTENT_VOCABULARY.split(), -2)
)
_IDIOM = r"(?:best|top|big|huge|one)[- ]seller|pa(?:id|ys?|ying) (?:an?|the) (?:\w+ )?price"
_SPECIFIC_WORD, _AMBIGUOUS_WORD = (
    rf"\b(?:{'|'.join(words.split())})\b" for words in (_SPECIFIC_VOCABULARY, _AMBIGUOUS_VOCABULARY)
)
_SHOP_WORDS = rf"{_SPECIFIC_WORD}|{_AMBIGUOUS_WORD}[^!?\n]*{_AMBIGUOUS_WORD}"
# A full stop ends no sentence inside a number or an address, or after an initial or a title.
_SENTENCE = re.compile(
    r"(?:[^.!?\n]+|\.(?=[a-z0-9])|(?<=\b[A-Z])\.|(?<=\b[MD][rs])\.|(?<=\bMrs)\.)*+[.!?\n]*[)\"”]?\s*"
)
_WORD = re.compile("[a-z]+")


def split_sentences(text: str) -> list[str]:
    """Return the sentences of `text`, which give `text` again when concatenated."""
    return _SENTENCE.findall(text)[:-1]  # the last match is empty


def classify_sentences(sentences: list[str]) -> list[bool]:
    """Return whether each of `sentences` is about delivery, price, format or the seller."""
    lower_case = pc.ascii_lower(pa.array(sentences, pa.string()))
    lower_case = pc.replace_substring_regex(lower_case, _IDIOM, "")
    has_phrase = pc.match_substring_regex(lower_case, _PHRASE).to_numpy(False)
    # Without a phrase, `MIN_SCORE` needs a specific word or two ambiguous ones.
    has_words = pc.match_substring_regex(lower_case, _SHOP_WORDS).to_numpy(False)
    is_shop_sentence = [False] * len(sentences)
    indices = np.flatnonzero(has_phrase | has_words)
    for index, sentence in zip(indices.tolist(), lower_case.take(indices).to_pylist(), strict=True):
        words = _WORD.findall(sentence)
        phrase_score = PHRASE_SCORE if has_phrase[index] else 0
        score = phrase_score + sum(map(_SCORE_BY_WORD.get, {*words}, repeat(0)))
        is_shop_sentence[index] = score >= max(MIN_SCORE, len(words) / WORDS_PER_POINT)
    return is_shop_sentence


def remove_shop_sentences(texts: pa.Array) -> pa.Array:
    """Return `texts` without their shop sentences. Every other character stays."""
    lower_case = pc.ascii_lower(texts)
    # One pattern for both would overflow RE2's cache of states.
    is_candidate = pc.or_(
        *(pc.match_substring_regex(lower_case, p) for p in (_SHOP_WORDS, _PHRASE))
    )
    sentences_by_text = list(map(split_sentences, texts.filter(is_candidate).to_pylist()))
    is_shop_sentence = iter(classify_sentences(list(chain.from_iterable(sentences_by_text))))
    new_texts = [
        "".join(compress(sentences, [not next(is_shop_sentence) for _ in sentences]))
        for sentences in sentences_by_text
    ]
    return pc.replace_with_mask(texts, is_candidate, pa.array(new_texts, texts.type))
