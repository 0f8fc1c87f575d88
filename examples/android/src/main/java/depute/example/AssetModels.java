package depute.example;

import android.content.Context;
import depute.Module;
import depute.Pipeline;
import depute.android.Assets;
import depute.example.logic.Models;
import java.io.IOException;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;

/** The .pte files in the app's assets and their folders. */
public final class AssetModels implements Models {
  static final String VISION = "vision.pte";
  static final String CHAT = "chat.pte";

  private final Context context;

  public AssetModels(Context context) {
    this.context = context;
  }

  @Override
  public List<String> names() throws IOException {
    List<String> names = new ArrayList<>();
    collect("", names);
    Collections.sort(names);
    return names;
  }

  private void collect(String folder, List<String> names) throws IOException {
    for (String entry : context.getAssets().list(folder)) {
      String path = folder.isEmpty() ? entry : folder + "/" + entry;
      if (path.endsWith(".pte")) {
        names.add(path);
      } else {
        collect(path, names);
      }
    }
  }

  @Override
  public Module module(String name) throws IOException {
    return Assets.module(context, name);
  }

  @Override
  public Pipeline pipeline(String name) throws IOException {
    return Assets.pipeline(context, name);
  }
}
