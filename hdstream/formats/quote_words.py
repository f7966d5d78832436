"""Lists the words with which mail programs, in the main European languages, set an earlier message apart.

Each is part of a regular expression, to be matched in any letter case.
"""

FROM = "from|von|de|da|van|från|fra|od|lähettäjä|feladó|de la|kimden|από|от|от кого|від"
SENT = (
    "sent|gesendet|envoyé|enviado|enviado el|enviada|enviada em|enviado em|enviados|inviato|verzonden|skickat|sendt|"
    "wysłano|wysłane|odesláno|odoslané|lähetetty|elküldve|küldve|trimis|gönderildi|στάλθηκε|отправлено|надіслано"
)
DATE = "date|datum|fecha|data|dato|päivämäärä|dátum|tarih|ημερομηνία|дата"
TO = "to|an|à|a|pour|para|aan|till|til|do|komu|adresat|vastaanottaja|címzett|către|kime|προς|кому"
SUBJECT = (
    "subject|betreff|objet|sujet|asunto|assunto|oggetto|onderwerp|ämne|emne|temat|předmět|predmet|aihe|tárgy|subiect|"
    "konu|θέμα|тема"
)

# "On Monday, Ann wrote:"
ATTRIBUTION_OPENER = "on|am|le|el|em|il|op|den|w dniu|dnia|dne|dňa|în|pe|στις|no dia|a"
WROTE = (
    r"wrote|writes|schrieb|a écrit|escribió|va escriure|escreveu|ha scritto|schreef|geschreven|"
    r"skrev|napisał|napisana|pisze|"
    r"napsal|napísal|kirjoitti|(?:ezt )?írta|a scris|"
    r"yazdı|έγραψε|написал|пишет|пише"
)

ORIGINAL_MESSAGE = (
    "original message|reply message|ursprüngliche nachricht|original-?nachricht|message d'origine|message original|"
    "mensaje original|mensagem original|messaggio originale|oorspronkelijk bericht|origineel bericht|"
    "ursprungligt meddelande|originalmeddelande|oprindelig meddelelse|opprinnelig melding|wiadomość oryginalna|"
    "oryginalna wiadomość|původní zpráva|původní e-mail|alkuperäinen viesti|eredeti üzenet|mesaj original|"
    "αρχικό μήνυμα|исходное сообщение"
)
FORWARDED_MESSAGE = (
    "(?:begin )?forwarded message|weitergeleitete nachricht|anfang der weitergeleiteten (?:nachricht|e-mail)|"
    "message transféré|début du message (?:réexpédié|transféré)|(?:inicio del )?mensaje reenviado|"
    "(?:início da )?mensagem (?:re)?encaminhada|(?:inizio )?messaggio inoltrato|(?:begin )?doorgestuurd bericht|"
    "vidarebefordrat (?:meddelande|brev|mejl)|(?:start på )?videresendt (?:meddelelse|melding|besked|mail)|"
    "wiadomość przekazana dalej|początek przekazywanej wiadomości|treść przekazanej wiadomości|přeposlaná zpráva|"
    "začátek přeposílané zprávy|välitetty viesti|továbbított üzenet|mesaj redirecționat|προωθημένο μήνυμα|"
    "пересылаемое сообщение|пересланное сообщение|начало переадресованного сообщения"
)
REPLY_PREFIX = "re|aw|sv|antw|r|rif|res|odp|vá|απ|σχετ"
# "VS" forwards in Danish and Norwegian, and replies in Finnish. It counts as a forward, which loses nothing.
FORWARD_PREFIX = "fwd?|wg|tr|rv|enc|i|doorst|vb|vs|vl|pd|továbbítás|ilt|πρθ|пересл"

# With these, senders point into the earlier message: they have written their answers there, or are passing it on.
_ANSWERS = (
    r"see|answers?|repl(?:y|ies)|responses?|comments?|notes?|siehe|antwort\w*|kommentare?|anmerkungen|voir|réponses?|"
    r"commentaires?|ver|respuestas?|comentarios?|respostas?|vedi|rispost[ae]|zie|antwoord\w*|se|svar\w*|"
    r"odpowied\w+|viz|odpověd\w+|vastau\w+|см|ответы?"
)
_PLACES = (
    r"below|in-?line|in (?:red|blue|green|bold)|unten|im text|in (?:rot|blau)|dans le texte|en (?:rouge|bleu)|"
    r"abajo|en (?:rojo|azul)|abaixo|em (?:vermelho|azul)|sotto|in (?:rosso|blu)|(?:hier)?onder\w*|in het rood|nedan|"
    r"nedenfor|poniżej|níže|alla|ниже"
)
POINTING_BELOW = (
    rf"(?:{_ANSWERS})\.?(?: \w++){{0,3}} (?:{_PLACES})|ci-dessous|fyi|zur (?:info|kenntnis)|pour info|"
    "(?:can|could|please)(?: you)? (?:handle|take over)"
)
