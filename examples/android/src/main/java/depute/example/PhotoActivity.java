package depute.example;

import android.content.Intent;
import android.graphics.Bitmap;
import android.net.Uri;
import android.os.Bundle;
import android.view.View;
import android.widget.ImageView;
import android.widget.TextView;
import depute.Result;
import depute.android.Bitmaps;
import depute.example.logic.Scene;
import java.io.IOException;

/** Classifies or segments a photograph, whichever the model does. */
public final class PhotoActivity extends Screen {
  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    findViewById(R.id.picture).setVisibility(View.VISIBLE);
    Intent choose = new Intent(Intent.ACTION_GET_CONTENT).setType("image/*");
    setButton(R.string.choose, () -> startActivityForResult(choose, 0));
    start(() -> show(Photos.sample(this)));
  }

  @Override
  protected void onActivityResult(int request, int outcome, Intent chosen) {
    if (outcome == RESULT_OK) {
      Uri uri = chosen.getData();
      start(() -> show(Photos.decode(() -> getContentResolver().openInputStream(uri))));
    }
  }

  private void show(Bitmap photo) throws IOException {
    Result result = pipeline(AssetModels.VISION).run(Bitmaps.request(photo));
    int width = photo.getWidth();
    int height = photo.getHeight();
    int[] pixels = new int[width * height];
    photo.getPixels(pixels, 0, width, 0, 0, width, height);
    Scene.tint(pixels, result);
    Bitmap tinted = Bitmap.createBitmap(pixels, width, height, Bitmap.Config.ARGB_8888);
    String labels = Scene.describe(result);
    runOnUiThread(() -> {
      view(ImageView.class, R.id.picture).setImageBitmap(tinted);
      view(TextView.class, R.id.output).setText(labels);
    });
  }
}
