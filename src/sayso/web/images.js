// The images of a message: choosing, pasting or dropping them, and showing them. Each is kept as a data URL.
/** @import { Session } from "./session.js" */

import { button, byId, controlById, element } from "./dom.js";

const MOST_BYTES = 20 * 2 ** 20; // the server's limit
const chooser = controlById("image-files");
/** @type {Session} */
let session;
/** @type {string[] | undefined} */
let shown;

/** @param {string[]} images */
export const thumbnails = (images = []) =>
  images.map((src, index) => element("img", { src, alt: `Image ${index + 1}`, className: "thumbnail" }));

/** Those that will go with the next message. @param {Session} current */
export function showDraftImages(current) {
  session = current;
  const { mode, draftImages } = session.conversation;
  byId("attach").hidden = mode !== "chat";
  byId("attached").hidden = mode !== "chat" || !draftImages?.length;
  if (draftImages === shown) return;
  shown = draftImages;
  const removable = thumbnails(draftImages).map((image, index) => {
    const remove = () => session.setDraftImages(draftImages?.toSpliced(index, 1) ?? []);
    return element(
      "span",
      {},
      image,
      button("×", remove, { ariaLabel: `Remove image ${index + 1}`, className: "quiet" }),
    );
  });
  byId("attached").replaceChildren(...removable);
}

/** @param {File} file @returns {Promise<string>} */
function dataUrlOf(file) {
  return new Promise((resolve, reject) => {
    if (!file.type.startsWith("image/")) throw new Error("it is not an image");
    if (file.size > MOST_BYTES) throw new Error("it is larger than 20 MiB");
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

/** @param {File[]} files */
async function attach(files) {
  const owner = session; // another conversation may be opened meanwhile
  for (const file of files) {
    try {
      const image = await dataUrlOf(file);
      owner.setDraftImages([...(owner.conversation.draftImages ?? []), image]);
    } catch (error) {
      const message = `${file.name} was not added: ${/** @type {Error} */ (error).message}.`;
      owner.tell([...owner.notices, { message, isError: true }]);
    }
  }
}

/** @param {Event} event @param {DataTransfer | null} carried */
function receive(event, carried) {
  if (session.conversation.mode !== "chat" || !carried?.files.length) return;
  event.preventDefault();
  attach([...carried.files]);
}

byId("attach").addEventListener("click", () => chooser.click());
chooser.addEventListener("change", () => {
  attach([...(chooser.files ?? [])]);
  chooser.value = "";
});
byId("input").addEventListener("paste", (event) => {
  // Office programs copy a picture of the selection beside its text.
  if (!event.clipboardData?.getData("text/plain")) receive(event, event.clipboardData);
});
byId("work").addEventListener("dragover", (event) => {
  if (session.conversation.mode === "chat" && event.dataTransfer?.types.includes("Files")) event.preventDefault();
});
byId("work").addEventListener("drop", (event) => receive(event, event.dataTransfer));
