package depute.example;

import android.app.Activity;
import android.content.Intent;
import android.os.Bundle;

/** The menu. */
public final class MainActivity extends Activity {
  @Override
  protected void onCreate(Bundle state) {
    super.onCreate(state);
    setContentView(R.layout.main);
    link(R.id.photograph, PhotoActivity.class);
    link(R.id.chat, ChatActivity.class);
    link(R.id.benchmark, BenchmarkActivity.class);
  }

  private void link(int button, Class<? extends Activity> screen) {
    findViewById(button).setOnClickListener(view -> startActivity(new Intent(this, screen)));
  }
}
