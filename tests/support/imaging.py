"""Small captioned pictures, and a small sentence encoder."""

from PIL import Image, ImageDraw

from tests.support.tiny_models import save_bert

PAINTS = {"red": (220, 30, 30), "blue": (30, 30, 220), "green": (30, 160, 30)}
BOXES = {"cat": (4, 4, 15, 27), "dog": (4, 18, 27, 27), "bird": (18, 2, 29, 13)}


def write_shapes(folder, left_out=(("green", "bird"),)):
    """A rectangle for each object, in each colour. Returns their table, which has no captions."""
    folder.mkdir(parents=True, exist_ok=True)
    lines = ["file,colour,object"]
    for name, box in BOXES.items():
        for colour in (colour for colour in PAINTS if (colour, name) not in left_out):
            picture = Image.new("RGBA", (32, 32))
            ImageDraw.Draw(picture).rectangle(box, PAINTS[colour])
            picture.save(folder / f"{colour} {name}.png")
            lines.append(f"{colour} {name}.png,{colour},{name}")
    (folder / "shapes.csv").write_text("\n".join(lines) + "\n")
    return folder / "shapes.csv"


def save_sentence_encoder(folder):
    """With a dense layer after its pooling, which a plain reading of the folder would miss."""
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer.modules import Dense

    encoder = SentenceTransformer(str(save_bert(folder.with_name("body"))), device="cpu")
    encoder.append(Dense(32, 24))
    encoder.save(str(folder), create_model_card=False)
    return folder
