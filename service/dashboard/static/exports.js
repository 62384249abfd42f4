// Downloads an export by script, because a plain link cannot display an error response.

import { runAction, sendRequest } from "./api.js";

const card = document.querySelector("#exports");

for (const link of card.querySelectorAll("a[download]")) {
  link.addEventListener("click", (event) => {
    event.preventDefault();
    runAction(card, async () => {
      const href = URL.createObjectURL(await (await sendRequest("GET", link.href)).blob());
      Object.assign(document.createElement("a"), { href, download: link.download }).click();
    });
  });
}
