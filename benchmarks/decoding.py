"""Count the files that each library for detecting encodings gets right.

pip install chardet chardetng-py charset-normalizer faust-cchardet
python -m benchmarks.decoding
"""

# ruff: noqa: RUF001

import re
from collections import Counter

# Each has a header, some goods and a sentence, in the encodings that its writers' programs save.
LANGUAGES = {
    "cp1252": (
        "Date;Désignation;Coût",
        "Café moulu,Crème fraîche,Pâté",
        "Où est la clé ? Déjà vu.",
    ),
    "cp1252 latin_1": ("Datum;Größe;Preis", "Müsli,Käse,Weißbrot", "Die Gebühr ist fällig."),
    "cp1252 ": ("Date;Item;Price (€)", "Tea,Fee £5,O’Brien", "It’s “due” – pay €5 today."),
    "cp1252  ": ("Fecha;Artículo;Año", "Jamón,Piña,Azúcar", "¿Cuándo llegará el pedido mañana?"),
    "cp1250 iso8859_2": ("Data;Ilość;Wartość", "Mąka żytnia,Masło,Śledź", "Proszę zapłacić dziś."),
    "cp1250": ("Datum;Zboží;Částka", "Chléb žitný,Máslo,Řízek", "Děkujeme za vaši objednávku."),
    "cp1250 ": ("Dátum;Termék;Összeg", "Tejföl,Szőlő,Fűszer", "Köszönjük a megrendelését, üdv."),
    "cp1251 koi8_r cp866": ("Дата;Товар;Сумма", "Хлеб ржаной,Молоко,Сыр", "Счёт оплачен вчера."),
    "cp1253 iso8859_7": ("Ημέρα;Είδος;Ποσό", "Ψωμί,Γάλα,Τυρί φέτα", "Το τιμολόγιο πληρώθηκε."),
    "cp1254": ("Tarih;Ürün;Tutar", "Yoğurt,Şeker,Fıstık", "Siparişiniz yarın ulaşacağı için."),
    "cp1255": ("תאריך;מוצר;סכום", "לחם אחיד,חלב,גבינה", "החשבונית שולמה אתמול בבוקר."),
    "cp1256": ("التاريخ;الصنف;المبلغ", "خبز,حليب,جبنة بيضاء", "تم دفع الفاتورة أمس."),
    "cp1257": ("Data;Prekė;Kaina", "Sūris,Žuvis,Kiaušiniai", "Ačiū už jūsų užsakymą."),
    "cp874": ("วันที่;สินค้า;ราคา", "ขนมปัง,นมสด,ข้าวสาร", "ชำระเงินเรียบร้อยแล้ว"),
    "cp932 euc_jp": ("日付;商品;金額", "食パン,牛乳,りんご", "請求書は昨日支払われました。"),
    "gb18030": ("日期;商品;金额", "面包,牛奶,苹果", "发票已于昨天支付。"),
    "cp950": ("日期;商品;金額", "麵包,牛奶,蘋果", "發票已於昨天支付。"),
    "cp949": ("날짜;상품;금액", "식빵,우유,사과", "청구서는 어제 결제되었습니다."),
}
WESTERN = (
    "It’s fine;Price: £5;20°C, 5 m²;Total: 5 €;½ cup;naïve;São Paulo;Málaga – Cádiz;“Quoted”;Zoë;"
    "Århus, Tromsø;© 2027 Acme™;crème;1\xa0200,50;Señor Muñoz;§ 12;5 µg ± 1;Straße;à bientôt;Città"
)
"""Each is all that a Windows-1252 file has beyond ASCII."""
UNICODE = ("utf-8", "utf-8-sig", "utf-16")


def list_files():
    for words in WESTERN.split(";"):
        rows = [f"{n},Order for the main office,{'paid' if n % 7 else words}" for n in range(30)]
        for text in (words, "\r\n".join(["id,name,note", *rows])):
            yield "few accents", text, text.encode("cp1252")
    for encodings, (header, goods, sentence) in LANGUAGES.items():
        rows = [f"2027-01-0{n + 1};{item};{n * 37 + 80}" for n, item in enumerate(goods.split(","))]
        numbers = [f"2027-01-{n % 28 + 1:02};{n * 7919};{n * 37},50" for n in range(10_000)]
        texts = {
            "sentence": [sentence],
            "one row": ["a;b;c", rows[0]],
            "short CSV": [header, *rows],
            "long CSV": [header, *rows * 100],
            "numeric CSV": [header, *numbers[:300]],
            "late words": ["a;b;c", *numbers, *rows],
        }
        for kind, lines in texts.items():
            text = "\r\n".join(lines) + "\r\n"
            yield from ((kind, text, text.encode(each)) for each in encodings.split())
            yield from (("Unicode", text, text.encode(each)) for each in UNICODE)


def list_libraries():
    import cchardet
    import chardet
    import chardetng_py
    import charset_normalizer
    import turbohtml.detect

    return {
        "turbohtml": lambda data: turbohtml.detect.detect(data).codec,
        "chardet": lambda data: chardet.detect(data, max_bytes=len(data))["encoding"],
        "chardetng-py": lambda data: chardetng_py.detect(data, allow_utf8=True),
        "charset-normalizer": lambda data: charset_normalizer.detect(data)["encoding"],
        "faust-cchardet": lambda data: cchardet.detect(data)["encoding"],
    }


def main():
    files = list(list_files())
    totals = Counter(kind for kind, _, _ in files)
    for name, detect in list_libraries().items():
        right = Counter()
        for kind, text, data in files:
            encoding = re.sub("^windows-874", "cp874", detect(data) or "ascii")
            try:
                right[kind] += data.decode(encoding).removeprefix("\ufeff") == text
            except (LookupError, ValueError):
                continue
        kinds = ", ".join(f"{kind} {right[kind]}/{total}" for kind, total in totals.items())
        print(f"{name}: {right.total()}/{len(files)} ({kinds})")


if __name__ == "__main__":
    main()
