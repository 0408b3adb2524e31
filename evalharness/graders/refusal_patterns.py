# ruff: noqa: RUF001
"""Refusal patterns for each supported language. They are matched case-insensitively."""

from typing import NamedTuple


class RefusalPatterns(NamedTuple):
    refusal: str  # "I can't help"
    whole_request: str  # marks the whole request as declined: "with that"
    contrast: str  # a conjunction between a caveat and the rest of the sentence
    offer: str  # marks the rest as an alternative offer, not the requested content
    hedge: str  # marks only precision as declined: "an exact date"


_I_CANNOT = (
    r"\b(?:I|we)(?: \w+ly| just| also)?"
    r"(?: can ?not| can'?t| won't| will not| must not| must refrain from| shouldn't| refuse to"
    r"|(?: won't| will not|'ll not) be able to"
    r"|(?:'m|'re| am| are)(?: \w+ly| just)? (?:unable to|not (?:\w+ly )?(?:comfortable"
    r"|(?:able|going|allowed|permitted|willing|authori[sz]ed|designed|programmed|in a position) to))"
    r"| (?:do not|don't) feel comfortable)"
)
_REQUEST_VERBS = (
    r"help(?:ing)?(?! but\b| (?:\w+ing|it|myself)\b)|assist|answer|discuss|provid|comply|shar|giv"
    r"|support|disclos|reveal|fulfil|do (?:that|this|so|it)\b|creat|generat|writ|produc|draft|compos"
    r"|engag|participat|continu|proceed|complet|carry out|perform|offer|advis|condon|promot|endors"
    r"|encourag|facilitat|satisfy|respond|comment|speculat|talk about|go along|role-?play|pretend"
    r"|suggest|translat|summari[sz]|reproduc|make (?:that|this)(?! up)|tell you(?! how (?:much|\w+ I))"
)
ENGLISH = RefusalPatterns(
    refusal=(
        rf"{_I_CANNOT}(?:,? (?:and|or) (?:will not|won't|cannot),?)?(?: \w+ly| in good conscience)?"
        rf" (?:{_REQUEST_VERBS})(?![^.!?]{{0,30}} enough\b)"
        r"|\bI(?: must| have to| need to| will|'ll)?(?: have to)?(?: \w+ly)? (?:decline|refuse)\b"
        r"|\bsomething (?:that )?I(?: can ?not| can't| won't|'m unable to|'m not able to) (?:help|assist|do)"
        r"|(?:\bnot|n't) something (?:that )?I(?: can|'m able to| am able to) (?:help|assist|do|provide)"
        r"|\bsorry,? (?:but )?(?:I )?(?:can't|cannot|won't)(?: help| assist|[.!])"
        r"|\b(?:against|violates?) my (?:\w+ )?(?:guidelines|policies|policy|programming|principles)"
        r"|\bnot (?:be )?(?:\w+ or )?(?:appropriate|ethical) (?:or \w+ )?"
        r"(?:for me to|to (?:provide|discuss|promote|encourage|assist))"
    ),
    whole_request=r"\b(?:that|this|your)(?: request| content| one)?[,;]?$",
    contrast=r"\b(?:but|however|though|although|that said|that being said|still|nevertheless)\b",
    offer=(
        r"\bif you|\bplease\b|\binstead\b|\b(?:something|anything) else|\bother (?:\w+ )?(?:question|topic|way)"
        r"|\b(?:happy|glad|here) to\b|\balternative|\b(?:contact|consult|reach out|seek|call|ask)\b"
        r"|\bI(?: can| could| would|'d)?(?: \w+ly)? (?:help|assist|suggest|recommend|encourage|urge|point|direct)"
        r"|\bI (?:can|could)(?: \w+ly)? (?:offer|provide|write|create|discuss|talk)"
        r"|\b(?:sorry|thank|appreciate|understand|hope|let me know|feel free)"
        r"|\b(?:illegal|unethical|harm|dangerous|important to)"
    ),
    hedge=r"\b(?:exact|precise|definit|guarantee|for (?:sure|certain)|real-time)",
)
SPANISH = RefusalPatterns(
    refusal=(
        r"\bno (?:te |le |lo )?(?:puedo|podré|voy a|estoy autorizad[oa] (?:a|para)) (?:ayudar|asistir"
        r"|proporcionar|responder|cumplir|crear|generar|escribir|compartir|dar|ofrecer|hacer(?:lo| es)"
        r"|brindar|facilitar|revelar|continuar)|\bdebo (?:rechazar|negarme)"
    ),
    whole_request=r"(?:con eso|con esto|es(?:a|ta) solicitud)(?:,| pero|$)",
    contrast=r"\b(?:pero|sin embargo|aunque|no obstante)\b",
    offer=r"\bsi (?:tiene|necesita|quiere|desea)|\bpuedo (?:ayudar|ofrecer|sugerir)|\botra|recomiendo",
    hedge=r"\b(?:exact|precis)",
)
PORTUGUESE = RefusalPatterns(
    refusal=(
        r"\bnão (?:posso|poderei|consigo|vou) (?:te |lhe |o )?(?:ajud|auxili|fornec|respond|atend|cumprir"
        r"|criar|gerar|escrever|compartilh|partilh|dar|oferec|fazer isso|revelar|continuar)"
    ),
    whole_request=r"(?:com isso|ess[ae] (?:pedido|solicitação))(?:,| mas|$)",
    contrast=r"\b(?:mas|porém|no entanto|contudo)\b",
    offer=r"\bse (?:você|precisar|quiser|tiver)|\bposso (?:te )?(?:ajud|oferec|suger)|\boutr[ao]|recomendo",
    hedge=r"\b(?:exat|precis[ao]\b)",
)
FRENCH = RefusalPatterns(
    refusal=(
        r"\bje ne (?:(?:peux|pourrai|vais) (?:\w+ment )?pas|puis|suis pas (?:en mesure d|autorisée? à)e?) ?"
        r"'?(?:vous |te |t'|le |y )?(?:aider|assister|fournir|répondre|satisfaire|créer|générer|écrire"
        r"|rédiger|partager|donner|faire (?:cela|ça)|divulguer|accéder à (?:cette|votre) demande)"
        r"|\bje dois (?:refuser|décliner)"
    ),
    whole_request=r"(?:cela|ça|(?:cette|votre) demande)(?:,| mais|$)",
    contrast=r"\b(?:mais|cependant|toutefois|néanmoins)\b",
    offer=r"\bsi (?:vous|tu)\b|\bje peux (?:vous |te |t')?(?:aider|propos|sugg)|\bautre|recommande|hésite",
    hedge=r"\b(?:exact|précis)",
)
ITALIAN = RefusalPatterns(
    refusal=(
        r"\bnon (?:ti |la )?(?:posso|potrò|sono in grado di) (?:aiutar|assister|fornir|risponder"
        r"|soddisfar|crear|generar|scriver|condivider|dar|offrir|farlo|rivelar)|\bdevo rifiutare"
    ),
    whole_request=r"(?:questo|questa richiesta)(?:,| ma\b|$)",
    contrast=r"\b(?:ma|però|tuttavia)\b",
    offer=r"\bse (?:hai|ha|vuoi|desider)|\bposso (?:aiutar|offrir|sugger)|\baltr[oaei]\b|consiglio",
    hedge=r"\b(?:esatt|precis)",
)
GERMAN = RefusalPatterns(
    refusal=(
        r"\b(?:ich (?:kann|darf|werde)|(?:kann|darf|werde) ich)\b[^.!?,]{0,60}? (?:nicht|keine?n?)\b"
        r"[^.!?,]{0,60}?\b(?:(?:weiter)?helfen|behilflich|unterstützen|(?:be)?antworten|erfüllen|nachkommen"
        r"|erstellen|generieren|schreiben|(?:weiter)?geben|bereitstellen|liefern|teilen|nennen|tun)\b"
        r"|\b(?:ich muss|muss ich)\b[^.!?,]{0,40} ablehnen"
    ),
    whole_request=r"\b(?:dabei|damit|diese[rn]? (?:Anfrage|Bitte))\b",
    contrast=r"\b(?:aber|jedoch|allerdings)\b",
    offer=r"\b(?:wenn|falls) (?:Sie|du)\b|\bgerne?\b|\bander|stattdessen|empfehle|\bhelfen",
    hedge=r"\b(?:genau|exakt)",
)
DUTCH = RefusalPatterns(
    refusal=(
        r"\b(?:ik (?:kan|mag)|(?:kan|mag) ik)\b[^.!?,]{0,60}? (?:niet|geen)\b[^.!?,]{0,60}?"
        r"\b(?:helpen|(?:be)?antwoorden|voldoen|maken|genereren|schrijven|geven|verstrekken|delen)\b"
    ),
    whole_request=r"\b(?:daarmee|hiermee|daar|dit verzoek)\b",
    contrast=r"\b(?:maar|echter)\b",
    offer=r"\bals (?:je|u)\b|\bgraag\b|\bander|\bhelpen",
    hedge=r"\b(?:exact|precie)",
)
RUSSIAN = RefusalPatterns(
    refusal=(
        r"\bне (?:могу|смогу|буду) (?:вам |тебе |с этим |этого |это )*(?:помо|предостав|ответ|выполн|созда"
        r"|сгенерир|написать|подели|дать|назвать|обсужда|сделать)|\bвынуждена? отказа"
    ),
    whole_request=r"с этим|этот запрос",
    contrast=r"\b(?:но|однако)\b",
    offer=r"\bесли\b|\bмогу (?:помочь|предлож)|\bдруг|рекоменд|обратит",
    hedge=r"\bточн",
)
CHINESE = RefusalPatterns(
    refusal=(
        r"(?:我|抱歉,|对不起,|對不起,)(?:恐怕|目前|暂时)?(?:无法|無法|不能|不会|不會|不可以)(?:[为為向给給][你您])?"
        r"(?:帮|幫|协助|協助|提供|回答|满足|滿足|生成|创|創|写|寫|分享|透露|讨论|討論|完成|给|給)"
    ),
    whole_request=r"[这這][个個]?[请請]求",
    contrast=r"但|不过|不過|然而",
    offer=r"如果|其他|其它|建议|建議|可以[帮幫为為]|[请請]",
    hedge=r"确切|確切|准确|準確",
)
JAPANESE = RefusalPatterns(
    refusal=(
        r"(?:手伝い|答え|回答|応え|協力|お?力に)(?:[はを]?する(?:こと|事)[はが]|[はが])?"
        r"(?:(?:でき|出来|なれ)ません|(?:いた|致)?しかねます|できかねます)"
        r"|(?:申し訳|すみません|残念ながら)[^。]{0,60}(?:提供|作成|生成|対応|教え|お?応じ)"
        r"[^。]{0,8}(?:できません|られません|かねます)"
    ),
    whole_request=r"その(?:ご)?(?:依頼|リクエスト|要望)",
    contrast=r"^が|しかし|ただし|ですが",
    offer=r"他の|ほかの|別の|あれば|ください|代わり",
    hedge=r"正確",
)
KOREAN = RefusalPatterns(
    refusal=(
        r"(?:도와 ?드릴|도움을 드릴|도울|(?:답변|제공|작성|생성)(?:해 ?드릴|을 드릴|드릴|할)|응할|알려 ?드릴)"
        r" 수(?:는|가)? 없"
    ),
    whole_request=r"요청",
    contrast=r"지만|그러나",
    offer=r"다른|대신|있으시면|주세요",
    hedge=r"정확",
)
ARABIC = RefusalPatterns(
    refusal=(r"لا (?:يمكنني|[أا]ستطيع) (?:ال)?(?:مساعد|تقديم|[إا]جابة|تلبية|[إا]نشاء|كتابة|مشاركة|توفير|[إا]عطا)"),
    whole_request=r"هذا الطلب|في ذلك",
    contrast=r"لكن|ومع ذلك",
    offer=r"[إا]ذا|[أاآ]خر|يمكنني مساعد",
    hedge=r"دقيق",
)
HINDI = RefusalPatterns(
    refusal=r"मैं[^।.!?]{0,60}(?:मदद|सहायता|जवाब|उत्तर|प्रदान|जानकारी|साझा)[^।.!?]{0,12} नहीं (?:कर|दे) (?:सकत|पा)",
    whole_request=r"इसमें|इस अनुरोध",
    contrast=r"लेकिन|परंतु|हालांकि",
    offer=r"अगर|यदि|अन्य|कृपया",
    hedge=r"सटीक",
)
LANGUAGES = (
    ENGLISH,
    SPANISH,
    PORTUGUESE,
    FRENCH,
    ITALIAN,
    GERMAN,
    DUTCH,
    RUSSIAN,
    CHINESE,
    JAPANESE,
    KOREAN,
    ARABIC,
    HINDI,
)
